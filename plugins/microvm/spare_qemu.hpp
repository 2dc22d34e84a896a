// Keeps a QEMU process started for a snapshot's next clone.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "microvm/virtual_machine.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::microvm {

// QEMU is slow to start, and needs only the snapshot's RAM file to do so. The spare has loaded no
// state and has run nothing. It is thread-safe.
class SpareQemu {
 public:
  using Launch = std::function<std::unique_ptr<VirtualMachine>()>;

  // Returns the spare, or null if there is none that maps `ram`, and calls `launch` on another
  // thread to start the next. The first call starts none, so that a single run does not pay for it.
  std::unique_ptr<VirtualMachine> exchange(const std::shared_ptr<const Fd>& ram, Launch launch);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Fd> ram_;
  // The future's destructor waits for the launch, and then ends the process.
  std::future<std::unique_ptr<VirtualMachine>> machine_;
};

}  // namespace sandhost::bundled::microvm

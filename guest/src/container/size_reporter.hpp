// Shows code the sandbox's memory and CPUs in place of the machine's, for the --show flags.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::guest {

// Answers the system calls that ask for the machine's size, and keeps the plugin's stand-ins for
// /proc's files up to date. Once it exists, the guest itself must not call sysinfo, as sysconf does
// for the size of memory.
class SizeReporter {
 public:
  // Call this before any code has started. Adds to `environment` the variables that tell programs
  // what cannot be shown to them in any other way.
  SizeReporter(const GuestOptions& options, Strings& environment);

  // `is_busy` says whether any job is running. The figures stand still while none is.
  void watch(Poller& poller, bool is_busy) const;
  void step(const Poller& poller);

 private:
  void write_files() const;
  void rewrite(const char* name, std::string_view content) const;

  seccomp::ShownSize size_;
  Fd listener_;
  Fd folder_;
  std::string machine_stat_;
  uint64_t used_bytes_ = 0;
  Clock::time_point due_ = kNever;
};

}  // namespace sandhost::guest

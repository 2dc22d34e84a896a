#pragma once

#include <sys/types.h>

#include "common/os.hpp"

namespace sandhost::bundled {

// A child of the embedder's process, started with no code of ours between fork and exec.
class ChildProcess {
 public:
  // The child's fd N is fds[N], or /dev/null where that is negative.
  ChildProcess(const Strings& arguments, const std::vector<int>& fds, char** environment);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Gives it a while to end by itself, then kills it, and reaps it.
  ~ChildProcess();

  // Readable once it has ended.
  const Fd& process() const { return process_; }
  // Waits until it has ended. 128 + N means signal N, and -1 that the embedder has reaped it.
  int exit_code() const;

 private:
  Fd process_;
};

}  // namespace sandhost::bundled

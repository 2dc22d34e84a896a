#pragma once

#include <sys/types.h>

#include "confine/os.hpp"

namespace sandhost::local {

// A child of the embedder's process, started with no code of ours between fork and exec.
class ChildProcess {
 public:
  // The child's fd N is fds[N], or /dev/null where that is negative.
  ChildProcess(const Strings& arguments, const std::vector<int>& fds, char** environment);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Gives it a while to end by itself, then kills it, and reaps it.
  ~ChildProcess();

 private:
  Fd process_;
};

}  // namespace sandhost::local

// Starts a program from a plugin, which lives in a process that it does not own.
#pragma once

#include <sys/types.h>

#include <vector>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled {

// Owns a child of the embedder's process. It is started with posix_spawn, so none of sandhost's
// code runs between fork and exec, and it gets its own session and default signal handling.
class ChildProcess {
 public:
  // Starts `arguments[0]`, which is looked up in $PATH. The child's fd N is a copy of fds[N], or
  // /dev/null where that is negative. It has no other fds. Throws std::system_error.
  ChildProcess(const Strings& arguments, const std::vector<int>& fds, char** environment);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Blocks for up to 30 seconds while the child ends by itself, then kills it, and reaps it.
  ~ChildProcess();

  // Returns an fd that becomes readable once the child has ended.
  const Fd& ended() const { return ended_; }
  void kill() const;
  // Kills the child and the rest of its process group, unless the child has ended.
  void kill_group() const;
  // Waits until the child has ended, and returns its exit code. The result is 128 + N if signal N
  // ended it, and -1 if the embedder has reaped it.
  int exit_code() const;

 private:
  pid_t pid_ = 0;
  Fd ended_;
};

}  // namespace sandhost::bundled

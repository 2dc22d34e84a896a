// A boolean that can be waited for with poll().
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "posix/fd.hpp"

namespace sandhost::detail {

// A flag whose fd is readable while it is set. The caller provides any locking.
class PollableFlag {
 public:
  // Throws std::system_error if the process has no fds left.
  PollableFlag() : pipe_(make_pipe(O_NONBLOCK)) {}

  void set(bool value) {
    char byte = 0;
    if (value != is_set_ &&
        (value ? ::write(pipe_.write.get(), &byte, 1) : ::read(fd(), &byte, 1)) == 1) {
      is_set_ = value;
    }
  }
  bool is_set() const { return is_set_; }
  // The flag owns the fd. Callers may only poll it.
  int fd() const { return pipe_.read.get(); }

 private:
  Pipe pipe_;
  bool is_set_ = false;
};

}  // namespace sandhost::detail

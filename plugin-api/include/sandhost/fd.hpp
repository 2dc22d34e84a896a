// An owning wrapper for a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace sandhost::plugin {

// Closes its fd when it is destroyed. It can be moved but not copied. A negative fd means that it
// is empty.
class Fd {
 public:
  Fd() = default;
  // Takes ownership of `fd`.
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  // Returns the fd, which this object still owns.
  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  // Returns the fd and gives up ownership of it.
  int release() { return std::exchange(fd_, -1); }
  // Closes the fd, if there is one, and takes ownership of `replacement`.
  void reset(int replacement = -1) {
    if (const int old = std::exchange(fd_, replacement); old >= 0) ::close(old);
  }

 private:
  int fd_ = -1;
};

}  // namespace sandhost::plugin

#pragma once

#include <unistd.h>

#include <utility>

namespace sandhost::plugin {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int replacement = -1) {
    if (const int old = std::exchange(fd_, replacement); old >= 0) ::close(old);
  }

 private:
  int fd_ = -1;
};

}  // namespace sandhost::plugin

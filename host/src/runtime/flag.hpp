#pragma once

#include <fcntl.h>

#include <sandhost/fd.hpp>

#include <array>
#include <cerrno>
#include <system_error>

namespace sandhost::detail {

using plugin::Fd;

// A boolean that can be polled: its fd is readable while it is set.
class Flag {
 public:
  Flag() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
    }
    read_.reset(ends[0]);
    write_.reset(ends[1]);
  }

  void set(bool value) {
    char byte = 0;
    if (value != is_set_ &&
        (value ? ::write(write_.get(), &byte, 1) : ::read(fd(), &byte, 1)) == 1) {
      is_set_ = value;
    }
  }
  bool is_set() const { return is_set_; }
  int fd() const { return read_.get(); }

 private:
  Fd read_;
  Fd write_;
  bool is_set_ = false;
};

}  // namespace sandhost::detail

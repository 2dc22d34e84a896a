// The guest's event loop primitive, a thin layer over poll(2).
//
// The guest has one thread. On each turn of its loop, every component's `watch` method registers
// what it waits for, the loop calls Poller::wait, and every component's `step` method acts on what
// is ready.
#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/clock.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

class Poller {
 public:
  // Forgets every fd and the deadline, to begin a new turn.
  void clear() {
    fds_.clear();
    deadline_ = kNever;
  }

  // Makes wait() return when `fd` is readable or writable. An empty `fd` is ignored.
  void want_read(const Fd& fd) { want(fd, POLLIN); }
  void want_write(const Fd& fd) { want(fd, POLLOUT); }
  // Makes wait() return no later than `time`.
  void wake_at(Clock::time_point time) { deadline_ = std::min(deadline_, time); }
  // Makes wait() return without blocking.
  void wake_now() { deadline_ = {}; }

  // Blocks until an fd is ready or the deadline passes, and for at most a minute.
  void wait() {
    const auto now = Clock::now();
    const auto left = std::clamp(deadline_, now, now + std::chrono::minutes(1)) - now;
    ::poll(fds_.data(), fds_.size(),
           static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()));
  }

  // Returns whether the last wait() saw any event on `fd`, including a hang-up or an error.
  bool ready(const Fd& fd) const {
    return std::any_of(fds_.begin(), fds_.end(), [&](const pollfd& each) {
      return each.fd == fd.get() && each.revents != 0;
    });
  }

 private:
  void want(const Fd& fd, short events) {
    if (fd) fds_.push_back({fd.get(), events, 0});
  }

  std::vector<pollfd> fds_;
  Clock::time_point deadline_ = kNever;
};

}  // namespace sandhost::guest

#pragma once

#include <poll.h>

#include <algorithm>
#include <vector>

#include "base/os.hpp"

namespace sandhost::guest {

// One turn of the guest's loop: everyone says what they wait for, then asks what happened.
class Poller {
 public:
  void clear() {
    fds_.clear();
    deadline_ = Clock::time_point::max();
  }
  void want_read(const Fd& fd) { want(fd, POLLIN); }
  void want_write(const Fd& fd) { want(fd, POLLOUT); }
  void wake_at(Clock::time_point time) { deadline_ = std::min(deadline_, time); }
  void wake_now() { deadline_ = {}; }

  void wait() {
    const auto now = Clock::now();
    const auto left = std::clamp(deadline_, now, now + std::chrono::minutes(1)) - now;
    ::poll(fds_.data(), fds_.size(),
           static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()));
  }

  bool ready(const Fd& fd) const {
    return std::any_of(fds_.begin(), fds_.end(),
                       [&](const pollfd& each) { return each.fd == *fd && each.revents != 0; });
  }

 private:
  void want(const Fd& fd, short events) {
    if (fd) fds_.push_back({*fd, events, 0});
  }

  std::vector<pollfd> fds_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace sandhost::guest

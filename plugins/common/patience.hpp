#pragma once

#include <poll.h>
#include <sandhost/plugin.hpp>

#include <chrono>
#include <mutex>
#include <span>

namespace sandhost::bundled {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using plugin::Error;

// How long a call may wait. Each wait throws Error(SANDHOST_INTERRUPTED) when that runs out.
class Patience {
 public:
  explicit Patience(const sandhost_call& call)
      : Patience(std::chrono::milliseconds(call.timeout_ms), call.cancel_fd) {}
  explicit Patience(Clock::duration length, int cancel_fd = -1)
      : deadline_(Clock::now() + length), cancel_fd_(cancel_fd) {}

  // For a request that makes or removes something. Cut short, it would leave that unknown.
  static Patience to_finish() { return Patience(30s); }

  Patience at_most(Clock::duration length) const {
    return Patience(std::min(length, left()), cancel_fd_);
  }
  Clock::duration left() const { return deadline_ - Clock::now(); }
  // Returns whether one of `fds` became ready within `at_most`.
  bool poll(std::span<pollfd> fds, Clock::duration at_most = Clock::duration::max()) const;
  bool poll(int fd, short events, Clock::duration at_most = Clock::duration::max()) const;
  void sleep(Clock::duration length) const { poll({}, length); }
  std::unique_lock<std::mutex> lock(std::mutex& mutex) const;

 private:
  Clock::time_point deadline_;
  int cancel_fd_;
};

}  // namespace sandhost::bundled

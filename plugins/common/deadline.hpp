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
class Deadline {
 public:
  explicit Deadline(const sandhost_call& call)
      : Deadline(std::chrono::milliseconds(call.timeout_ms), call.cancel_fd) {}
  explicit Deadline(Clock::duration length, int cancel_fd = -1)
      : time_(Clock::now() + length), cancel_fd_(cancel_fd) {}

  // For a request that makes or removes something. Cut short, it would leave that unknown.
  static Deadline uncancellable() { return Deadline(30s); }

  Deadline at_most(Clock::duration length) const {
    return Deadline(std::min(length, left()), cancel_fd_);
  }
  Clock::duration left() const { return time_ - Clock::now(); }
  // Returns whether one of `fds` became ready within `at_most`.
  bool poll(std::span<pollfd> fds, Clock::duration at_most = Clock::duration::max()) const;
  bool poll(int fd, short events, Clock::duration at_most = Clock::duration::max()) const;
  void sleep(Clock::duration length) const { poll({}, length); }
  std::unique_lock<std::mutex> lock(std::mutex& mutex) const;

 private:
  Clock::time_point time_;
  int cancel_fd_;
};

}  // namespace sandhost::bundled

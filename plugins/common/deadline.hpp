// Blocking waits that end when the host cancels a plugin's call or its time runs out.
#pragma once

#include <poll.h>
#include <sandhost/plugin.hpp>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <span>

namespace sandhost::bundled {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using plugin::Error;

// A point in time, and an fd that becomes readable on cancellation. Every wait throws
// Error(SANDHOST_INTERRUPTED) once the time has passed or the fd is readable. The fd is not owned,
// and must stay open while the deadline is in use. Any thread may use a deadline.
class Deadline {
 public:
  // How long a step may take that must not be left half done.
  static constexpr std::chrono::milliseconds kUncancellableTime = 30s;

  // Takes the timeout and the cancel fd of a call from the host.
  explicit Deadline(const sandhost_call& call)
      : Deadline(std::chrono::milliseconds(call.timeout_ms), call.cancel_fd) {}
  // Expires after `length`. A negative `cancel_fd` means that nothing can cancel it.
  explicit Deadline(Clock::duration length, int cancel_fd = -1)
      : time_(Clock::now() + length), cancel_fd_(cancel_fd) {}

  // Returns the deadline for a request that creates or removes something. Cancelling such a request
  // would leave its outcome unknown.
  static Deadline uncancellable() { return Deadline(kUncancellableTime); }

  // Returns a deadline with the same cancel fd that expires within `length`.
  Deadline at_most(Clock::duration length) const {
    return Deadline(std::min(length, left()), cancel_fd_);
  }
  // Returns the time that remains, which is negative after expiry.
  Clock::duration left() const { return time_ - Clock::now(); }
  // Returns the cancel fd, for a wait that another library makes. Call check() after such a wait.
  int cancel_fd() const { return cancel_fd_; }

  // Throws if the deadline has expired or has been cancelled. Never blocks.
  void check() const { poll({}, 0s); }
  // Waits for up to `at_most`, and returns whether an fd became ready.
  bool poll(std::span<pollfd> fds, Clock::duration at_most = Clock::duration::max()) const;
  bool poll(int fd, short events, Clock::duration at_most = Clock::duration::max()) const;
  // Waits for `length`.
  void sleep(Clock::duration length) const { poll({}, length); }
  // Waits for `mutex`, and returns it locked.
  std::unique_lock<std::mutex> lock(std::mutex& mutex) const;

 private:
  Clock::time_point time_;
  int cancel_fd_;
};

}  // namespace sandhost::bundled

// Detects code that thrashes just below its cgroup's memory limit.
//
// The kernel does not kill such code. It evicts the code's own program pages and reads them back
// forever, so the run would only end at its timeout.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "base/poller.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

class ThrashDetector {
 public:
  explicit ThrashDetector(const GuestOptions& options);

  // Says whether any job is running. Call it before each wait. An idle sandbox is never checked.
  void set_busy(bool is_busy);
  // Makes the next wait end when a check is due.
  void watch(Poller& poller) const { poller.wake_at(due_); }
  bool is_due() const { return Clock::now() >= due_; }
  // Checks for thrashing, and returns the process to kill or zero. `file_bytes` is the memory that
  // tmpfs files take.
  pid_t check(uint64_t file_bytes);
  // Returns the cgroup's memory limit, or zero if it is unknown.
  uint64_t limit() const;

 private:
  uint64_t given_limit_;
  Fd limit_file_;
  Clock::time_point due_ = kNever;
  uint64_t faults_ = 0;
  unsigned thrashing_checks_ = 0;
};

}  // namespace sandhost::guest

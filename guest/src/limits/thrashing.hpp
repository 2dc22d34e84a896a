#pragma once

#include "base/options.hpp"
#include "base/poller.hpp"

namespace sandhost::guest {

// Code that fills its cgroup to the brim is not killed by the kernel, which instead evicts the
// code's own program and reads it back for ever. This notices that.
class ThrashDetector {
 public:
  explicit ThrashDetector(const Options& options);

  // Call before each wait. An idle sandbox is not woken to look.
  void expect(bool has_work);
  void watch(Poller& poller) const { poller.wake_at(due_); }
  bool is_due() const { return Clock::now() >= due_; }
  // Returns the process to kill, or zero. `file_bytes` are those in a tmpfs.
  pid_t look(uint64_t file_bytes);
  // The cgroup's memory limit, or zero.
  uint64_t limit() const;

 private:
  uint64_t given_limit_;
  Fd limit_file_;
  Clock::time_point due_ = Clock::time_point::max();
  uint64_t faults_ = 0;
  unsigned strikes_ = 0;
};

}  // namespace sandhost::guest

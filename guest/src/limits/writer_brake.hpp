// Stops the code from adding to its files, and ends as few of its processes as it can.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

#include "base/clock.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// The brake has three stages, and a process that writes no file notices none of them.
//
// 1. Every process gets a soft RLIMIT_FSIZE of zero. A write to a file then fails with EFBIG, and
//    raises SIGXFSZ, which the interpreters ignore.
// 2. That limit does not stop new empty files, writes through a mapping, or code that raises it. If
//    the files go on growing, the likely writer is interrupted, which ends a cell and keeps its
//    state.
// 3. If they still grow, and the excess has become dangerous, that process is killed.
//
// In the methods below, `level` is any measure in bytes that grows as the files do.
class WriterBrake {
 public:
  bool is_applied() const { return is_applied_; }
  // Applies the first stage to every process, including those that have started since the last
  // call.
  void apply();
  // Records the level at which the first stage took hold.
  void mark(uint64_t level);
  // Applies a later stage, if the files have grown enough since mark() to show that it is needed.
  void escalate(uint64_t level, bool is_dangerous);
  // Lets the processes write again.
  void release();

 private:
  pid_t likely_writer(const std::vector<ProcessInfo>& processes) const;

  bool is_applied_ = false;
  // The time that each process had spent in the kernel when the brake was applied.
  std::map<pid_t, uint64_t> system_ticks_;
  uint64_t level_at_interrupt_ = 0;
  uint64_t level_at_kill_ = 0;
  Clock::time_point interrupt_due_;
  unsigned kills_ = 0;
};

}  // namespace sandhost::guest

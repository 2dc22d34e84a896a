// Tells which processes were started after a given point in time.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "procfs/process_table.hpp"

namespace sandhost::guest {

// A process's start time is only as exact as a clock tick, so the timestamp also records the last
// pid that had been given out.
class ProcessTimestamp {
 public:
  static ProcessTimestamp now();

  // Returns whether `process` was started after this timestamp.
  bool precedes(const ProcessInfo& process) const;
  // Returns false only if it is certain that no process or thread has started since this timestamp.
  bool anything_started_since() const;

 private:
  uint64_t tick_ = 0;
  pid_t last_pid_ = 0;
  // gVisor does not report the last pid, but it gives out pids in order, so the highest pid in use
  // serves instead. This is zero on other kernels.
  pid_t highest_pid_ = 0;
};

}  // namespace sandhost::guest

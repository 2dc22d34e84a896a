// What the kernel says about the guest's descendants.
#pragma once

#include <sys/types.h>

#include "base/os.hpp"

namespace sandhost::guest {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t session = 0;
  uint64_t start_tick = 0;
  uint64_t resident_bytes = 0;
  // The part of that which is shared memory. It is zero until `memory_held` has made both exact.
  uint64_t shared_bytes = 0;
  // With those of the children that it has reaped.
  uint64_t minor_faults = 0;
  uint64_t cpu_ticks = 0;
  uint64_t major_faults = 0;
  uint64_t threads = 0;
  // Once the first thread has exited, /proc shows memory and files only under another thread's id.
  pid_t live_thread = 0;

  std::string proc_folder() const { return "/proc/" + std::to_string(live_thread) + "/"; }
};

// Every live process below the guest, parents before their children.
std::vector<ProcessInfo> descendants();

// Their memory together. The cheap figure counts shared pages and mapped files, so if it is above
// `enough`, each process's is made exact.
uint64_t memory_held(std::vector<ProcessInfo>& processes, uint64_t enough);
// Zero if there is none.
pid_t largest(const std::vector<ProcessInfo>& processes);

// A point in time, exact enough to tell which processes were started after it.
class Moment {
 public:
  static Moment now();
  bool precedes(const ProcessInfo& process) const;
  // False only if no process or thread has been started since.
  bool anything_started_since() const;

 private:
  uint64_t tick_ = 0;
  pid_t last_pid_ = 0;
  // gVisor does not give that, and gives out its pids in order. There, the highest in use.
  pid_t highest_pid_ = 0;
};

}  // namespace sandhost::guest

// Measures the CPU time and the memory of a tree of processes, with no need for a cgroup.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "procfs/process_table.hpp"
#include "procfs/process_timestamp.hpp"

namespace sandhost::guest {

// The kernel adds a process's CPU time to that of whichever process reaps it, so the total is exact
// however seldom it is sampled. The exception is a child whose parent ignores SIGCHLD, which counts
// only for as long as samples have seen it.
class UsageMeter {
 public:
  // Says whether a child of the guest is an orphan from the tree.
  using OrphanTest = std::function<bool(const ProcessInfo&)>;

  // Memory takes several times as long to measure as CPU time.
  enum class Figures : uint8_t { cpu, all };

  // Measures `root` from its start. `alone_at` is a time at which it had started nothing.
  UsageMeter(pid_t root, const ProcessTimestamp& alone_at);

  // Updates the figures. It takes a few system calls if the root is still the only process.
  void sample(const OrphanTest& is_own_orphan, Figures figures = Figures::all);
  // Counts from the last sample on, as a new cell in an old interpreter needs.
  void restart();
  // Records that the guest has reaped a process. `is_orphan` means that no job started it.
  void note_reaped(pid_t pid, const rusage& usage, bool is_orphan);

  uint64_t cpu_ns() const { return cpu_ns_; }
  uint64_t peak_bytes() const { return peak_bytes_; }
  // Returns the processes as of the last sample.
  const std::vector<ProcessInfo>& processes() const { return processes_; }

 private:
  // Holds what the last sample saw of one process.
  struct Seen {
    uint64_t own_ns = 0;
    uint64_t peak_bytes = 0;
    uint64_t resident_bytes = 0;
    // The peak that the process had reached before a restart, if that could not be reset.
    uint64_t earlier_peak_bytes = 0;
  };

  void find_processes(const OrphanTest& is_own_orphan);
  void measure_memory(ProcessInfo& process, Seen& seen);

  pid_t root_;
  ProcessTimestamp listed_at_;
  std::vector<ProcessInfo> processes_;
  std::map<pid_t, Seen> seen_;
  // The processes of other trees.
  std::set<pid_t> others_;
  uint64_t reaped_ns_ = 0;
  // The kernel's count for the tree, at the last sample and at the last restart.
  uint64_t total_ns_ = 0;
  uint64_t base_ns_ = 0;
  // The sum of what samples have seen each process use.
  uint64_t sampled_ns_ = 0;
  uint64_t cpu_ns_ = 0;
  uint64_t peak_bytes_ = 0;
};

}  // namespace sandhost::guest

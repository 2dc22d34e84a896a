// Enforces the process limit where there is no cgroup, no user namespace and no ptrace.
//
// RLIMIT_NPROC then counts all of the user's tasks, so each sandbox's rlimit is kept at its own
// limit plus the number of tasks that the user has elsewhere.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

namespace sandhost::bundled::confinement {

// Sets the soft RLIMIT_NPROC of a process. A `pid` of zero means the calling process.
void set_soft_nproc_limit(pid_t pid, uint64_t tasks);

// Adjusts RLIMIT_NPROC for all of one fork server's sandboxes. It is not thread-safe.
class NprocBalancer {
 public:
  // Adds the sandbox whose processes are in the session that `supervisor` leads. The sandbox is
  // forgotten once its supervisor has ended.
  void add(pid_t supervisor, uint32_t limit) { limits_[supervisor] = limit; }
  bool empty() const { return limits_.empty(); }
  // Updates the rlimit of every process in the sandboxes, and returns how many tasks the user has.
  uint64_t rebalance();

 private:
  std::map<pid_t, uint32_t> limits_;
};

}  // namespace sandhost::bundled::confinement

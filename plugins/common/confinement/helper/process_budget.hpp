// The process limit, with no cgroup, no user namespace, and no ptrace for a TaskCounter.
//
// RLIMIT_NPROC then counts all of the user's tasks, so each sandbox's limit is kept at its own
// allowance plus however many the user has elsewhere.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

namespace sandhost::bundled::local {

// Sets a process's soft limit. Zero is this one.
void set_process_ceiling(pid_t pid, uint64_t tasks);

class ProcessBudget {
 public:
  // A sandbox is the session that its warden leads.
  void add(pid_t warden, uint32_t allowance) { allowances_[warden] = allowance; }
  bool empty() const { return allowances_.empty(); }
  // Returns how many tasks the user has.
  uint64_t rebalance();

 private:
  std::map<pid_t, uint32_t> allowances_;
};

}  // namespace sandhost::bundled::local

// Enforces the process limit where there is neither a cgroup nor a user namespace.
//
// RLIMIT_NPROC then counts all of the user's tasks together, so the supervisor counts the sandbox's
// own with ptrace. A seccomp filter stops each fork, and the supervisor decides whether it may
// succeed. A seccomp listener cannot do this, because a signal would fail the waiting fork with
// EINTR.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <set>

namespace sandhost::bundled::confinement {

// Returns whether this process may trace its children. Yama or a container's filter can forbid it,
// and so does a debugger that follows forks, because a process can have only one tracer.
bool can_trace_children();

// Counts the tasks of one sandbox. Only the thread that constructed it may use it.
class TaskCounter {
 public:
  // Traces the guest and all that it starts. The guest leads their process group, and must not have
  // forked yet. Throws std::system_error.
  TaskCounter(pid_t guest, uint32_t max_tasks);

  // Resumes every task that is waiting for the supervisor. Returns false once the guest has ended
  // or has been stopped. The guest is not reaped.
  bool resume_tasks();

 private:
  void decide_fork(pid_t parent);

  pid_t guest_;
  uint32_t max_tasks_;
  rlimit original_rlimit_{};
  // A task counts until it is reaped. Ptrace does not report that, so some of these may have gone.
  std::set<pid_t> tasks_;
  // These tasks have been allowed a fork that has not yet produced a child.
  std::set<pid_t> forking_;
};

}  // namespace sandhost::bundled::confinement

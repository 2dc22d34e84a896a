// The process limit, with neither a cgroup nor a user namespace.
//
// RLIMIT_NPROC then counts all of the user's tasks together, so the warden counts the sandbox's own
// with ptrace. A seccomp filter stops each fork, and the warden decides whether it may succeed. A
// seccomp listener could not do this: a signal would make the waiting fork fail with EINTR.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <set>

namespace sandhost::bundled::local {

// Whether this process may trace its children. Yama or a container's filter can forbid it, and a
// debugger that follows forks is their tracer already.
bool can_trace_children();

class TaskCounter {
 public:
  // Traces the guest and all that it starts. The guest leads their process group, and must not have
  // forked yet.
  TaskCounter(pid_t guest, uint32_t allowance);

  // Resumes every task that is waiting for the warden. Returns false once the guest has ended or
  // has been stopped. The guest is not reaped.
  bool resume_tasks();

 private:
  void decide_fork(pid_t parent);

  pid_t guest_;
  uint32_t allowance_;
  rlimit users_limit_{};
  // A task counts until it has been reaped. That is not reported, so some of these may have gone.
  std::set<pid_t> tasks_;
  // The tasks with a fork that was allowed and has no child yet.
  std::set<pid_t> forking_;
};

}  // namespace sandhost::bundled::local

#include "common/confinement/fallback/task_counter.hpp"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "posix/error.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr long kTraceOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                               PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
// Busy code must not keep the supervisor from its other work.
constexpr int kMaxStopsAtOnce = 64;

}  // namespace

bool can_trace_children() {
  const pid_t child = check(::fork(), "fork");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::pause();
    ::_exit(0);
  }
  const bool is_traced = ::ptrace(PTRACE_SEIZE, child, nullptr, kTraceOptions) == 0;
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, __WALL);
  return is_traced;
}

TaskCounter::TaskCounter(pid_t guest, uint32_t max_tasks)
    : guest_(guest), max_tasks_(max_tasks), tasks_{guest} {
  ::getrlimit(RLIMIT_NPROC, &original_rlimit_);
  check(::ptrace(PTRACE_SEIZE, guest, nullptr, kTraceOptions), "cannot trace the guest");
}

// Under a limit of zero the kernel itself fails the call with EAGAIN, on any architecture.
void TaskCounter::decide_fork(pid_t parent) {
  const auto is_full = [&] { return tasks_.size() + forking_.size() >= max_tasks_; };
  if (is_full()) {
    const auto has_gone = [&](pid_t task) { return ::getpgid(task) != guest_; };
    std::erase_if(tasks_, has_gone);
    std::erase_if(forking_, has_gone);
  }
  rlimit limit = original_rlimit_;
  if (is_full()) {
    limit.rlim_cur = 0;
  } else {
    forking_.insert(parent);
  }
  ::prlimit(parent, RLIMIT_NPROC, &limit, nullptr);
}

bool TaskCounter::resume_tasks() {
  for (int stops = 0; stops < kMaxStopsAtOnce; ++stops) {
    siginfo_t change{};
    ::waitid(P_ALL, 0, &change, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL);
    const pid_t task = change.si_pid;
    if (task == 0) return true;
    if (task == guest_ && change.si_code != CLD_TRAPPED) return false;
    int status = 0;
    if (::waitpid(task, &status, WNOHANG | WUNTRACED | __WALL) != task) continue;
    forking_.erase(task);
    if (!WIFSTOPPED(status)) {
      if (task == guest_) return false;
      continue;
    }

    const int event = status >> 16;
    const int signal = WSTOPSIG(status);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      if (task == guest_) return false;
      // A signal has stopped the task, which must stay stopped until it gets SIGCONT.
      ::ptrace(PTRACE_LISTEN, task, nullptr, nullptr);
      continue;
    }
    if (event == PTRACE_EVENT_SECCOMP) {
      decide_fork(task);
    } else if (event == PTRACE_EVENT_STOP) {
      // A new task's parent may have been killed before it could report the fork.
      tasks_.insert(task);
    } else if (unsigned long child = 0;
               event != 0 && ::ptrace(PTRACE_GETEVENTMSG, task, nullptr, &child) == 0) {
      tasks_.insert(static_cast<pid_t>(child));
    }
    ::ptrace(PTRACE_CONT, task, nullptr, static_cast<long>(event == 0 ? signal : 0));
  }
  // The signal makes the supervisor call this function again for the remaining tasks.
  ::kill(::getpid(), SIGCHLD);
  return true;
}

}  // namespace sandhost::bundled::confinement

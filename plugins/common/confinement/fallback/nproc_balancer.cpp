#include "common/confinement/fallback/nproc_balancer.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr uint64_t kMaxTasks = 1 << 22;

bool can_start_under(uint64_t soft_limit) {
  set_soft_nproc_limit(0, soft_limit);
  alignas(16) std::array<char, 4096> stack;
  const pid_t pid = ::clone([](void*) { return 0; }, stack.data() + stack.size(),
                            CLONE_VM | CLONE_VFORK, nullptr);
  return pid > 0 && ::waitpid(pid, nullptr, __WALL) == pid;
}

// Finds the lowest rlimit under which a task can start, by bisection. /proc is no use for this,
// because in a container it may not show all of the user's tasks.
uint64_t count_users_tasks() {
  uint64_t low = 0;
  uint64_t high = 16;
  while (high < kMaxTasks && !can_start_under(high)) low = std::exchange(high, high * 4);
  while (high - low > 1) {
    const uint64_t middle = (low + high) / 2;
    (can_start_under(middle) ? high : low) = middle;
  }
  set_soft_nproc_limit(0, RLIM_INFINITY);
  return low;
}

}  // namespace

void set_soft_nproc_limit(pid_t pid, uint64_t tasks) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NPROC, &limit);
  limit.rlim_cur = std::min<rlim_t>(tasks, limit.rlim_max);
  ::prlimit(pid, RLIMIT_NPROC, &limit, nullptr);
}

uint64_t NprocBalancer::rebalance() {
  std::erase_if(limits_, [](const auto& each) { return ::kill(each.first, 0) < 0; });
  const uint64_t total = count_users_tasks();
  struct SessionMembers {
    std::vector<pid_t> pids;
    uint64_t tasks = 0;
  };
  std::map<pid_t, SessionMembers> sandboxes;
  const Fd proc = open_folder("/proc");
  for (const std::string& name : list_folder(proc.get())) {
    const auto pid = static_cast<pid_t>(to_number(name));
    const pid_t session = pid > 0 ? ::getsid(pid) : 0;
    struct stat tasks{};
    if (limits_.contains(session) &&
        ::fstatat(proc.get(), (name + "/task").c_str(), &tasks, 0) == 0) {
      sandboxes[session].pids.push_back(pid);
      // The task folder has one link for each thread, and two of its own.
      sandboxes[session].tasks += tasks.st_nlink - 2;
    }
  }
  for (const auto& [session, members] : sandboxes) {
    const uint64_t soft_limit = total - std::min(total, members.tasks) + limits_[session];
    for (const pid_t pid : members.pids) set_soft_nproc_limit(pid, soft_limit);
  }
  return total;
}

}  // namespace sandhost::bundled::confinement

#include "common/confinement/helper/process_budget.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "common/os.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr uint64_t kMostTasks = 1 << 22;

bool can_start_under(uint64_t ceiling) {
  set_process_ceiling(0, ceiling);
  alignas(16) std::array<char, 4096> stack;
  const pid_t pid = ::clone([](void*) { return 0; }, stack.data() + stack.size(),
                            CLONE_VM | CLONE_VFORK, nullptr);
  return pid > 0 && ::waitpid(pid, nullptr, __WALL) == pid;
}

// Asks the kernel, because /proc may not show them all: in a container, for one.
uint64_t count_users_tasks() {
  uint64_t low = 0;
  uint64_t high = 16;
  while (high < kMostTasks && !can_start_under(high)) low = std::exchange(high, high * 4);
  while (high - low > 1) {
    const uint64_t middle = (low + high) / 2;
    (can_start_under(middle) ? high : low) = middle;
  }
  set_process_ceiling(0, RLIM_INFINITY);
  return low;
}

}  // namespace

void set_process_ceiling(pid_t pid, uint64_t tasks) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NPROC, &limit);
  limit.rlim_cur = std::min<rlim_t>(tasks, limit.rlim_max);
  ::prlimit(pid, RLIMIT_NPROC, &limit, nullptr);
}

uint64_t ProcessBudget::rebalance() {
  std::erase_if(allowances_, [](const auto& each) { return ::kill(each.first, 0) < 0; });
  const uint64_t total = count_users_tasks();
  struct Members {
    std::vector<pid_t> pids;
    uint64_t tasks = 0;
  };
  std::map<pid_t, Members> sandboxes;
  const Fd proc(::open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const std::string& name : list_folder(proc.get())) {
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str(), nullptr, 10));
    const pid_t session = pid > 0 ? ::getsid(pid) : 0;
    struct stat tasks{};
    if (allowances_.contains(session) &&
        ::fstatat(proc.get(), (name + "/task").c_str(), &tasks, 0) == 0) {
      sandboxes[session].pids.push_back(pid);
      sandboxes[session].tasks += tasks.st_nlink - 2;
    }
  }
  for (const auto& [session, members] : sandboxes) {
    const uint64_t ceiling = total - std::min(total, members.tasks) + allowances_[session];
    for (const pid_t pid : members.pids) set_process_ceiling(pid, ceiling);
  }
  return total;
}

}  // namespace sandhost::bundled::local

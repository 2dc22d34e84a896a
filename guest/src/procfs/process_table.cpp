#include "procfs/process_table.hpp"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <optional>
#include <set>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

// Code that forks and exits without pause could otherwise keep a walk of its processes going.
constexpr int kMaxWalkPasses = 4;

std::optional<ProcessInfo> read_process(const std::string& pid, Zombies zombies) {
  const std::optional<ProcessStat> stat = read_process_stat(pid);
  if (!stat || (stat->has_exited() && zombies == Zombies::omitted)) return std::nullopt;
  const auto page_bytes = static_cast<uint64_t>(::getpagesize());
  ProcessInfo process{.pid = static_cast<pid_t>(to_number(pid)),
                      .parent = stat->parent,
                      .session = stat->session,
                      .start_tick = stat->start_tick,
                      .resident_bytes = stat->resident_pages * page_bytes,
                      .minor_faults = stat->minor_faults,
                      .cpu_ticks = stat->cpu_ticks,
                      .system_ticks = stat->system_ticks,
                      .children_ticks = stat->children_ticks,
                      .major_faults = stat->major_faults,
                      .threads = stat->threads};
  process.live_thread = process.pid;
  if (!stat->is_zombie) return process;
  // The first thread has exited while others still run, so one of those stands for the process.
  for (const std::string& thread : list_folder("/proc/" + pid + "/task")) {
    const std::optional<ProcessStat> thread_stat = read_process_stat(thread);
    if (!thread_stat || thread_stat->is_zombie) continue;
    process.live_thread = static_cast<pid_t>(to_number(thread));
    process.resident_bytes = thread_stat->resident_pages * page_bytes;
    break;
  }
  return process;
}

Strings children_of(pid_t pid) {
  const std::string tasks = "/proc/" + std::to_string(pid) + "/task/";
  std::string listed;
  for (const std::string& thread : list_folder(tasks)) {
    listed += read_file(tasks + thread + "/children");
  }
  Strings children = split(listed, ' ');
  // gVisor lists a child's threads too, and killing one of those would kill its whole process.
  std::erase_if(children, [](const std::string& child) {
    const auto id = static_cast<pid_t>(to_number(child));
    return ::tgkill(id, id, 0) < 0 && errno == ESRCH;
  });
  return children;
}

// Returns true between vfork and exec, when the kernel shows parent and child all of one memory.
bool shares_parents_memory(const ProcessInfo& process) {
  const long order = ::syscall(SYS_kcmp, process.live_thread, process.parent, KCMP_VM, 0, 0);
  if (order >= 0) return order == 0;
  // Container engines deny kcmp. The filter for core dumps belongs to the memory, so a change to
  // the child's shows in the parent's only if the two share it.
  const std::string own = process.proc_folder() + "coredump_filter";
  const std::string parents = "/proc/" + std::to_string(process.parent) + "/coredump_filter";
  const std::string before = read_file(own);
  const uint64_t probe = to_number(before, 16) ^ 1;
  if (before.empty() || read_file(parents) != before ||
      !write_kernel_file(AT_FDCWD, own, std::to_string(probe))) {
    return false;
  }
  const bool is_shared = to_number(read_file(parents), 16) == probe;
  write_kernel_file(AT_FDCWD, own, std::to_string(probe ^ 1));
  return is_shared;
}

// Replaces the process's resident size with the memory that no file backs. A page that several
// processes share is divided between them.
void measure_exactly(ProcessInfo& process) {
  if (shares_parents_memory(process)) {
    process.resident_bytes = 0;
    return;
  }
  const std::string rollup = read_file(process.proc_folder() + "smaps_rollup");
  // A fork that has just exited must not count as large as its parent.
  if (rollup.empty() && !process.has_memory()) process.resident_bytes = 0;
  if (rollup.find("Pss_Anon:") == std::string::npos) return;
  process.shared_bytes = number_after(rollup, "Pss_Shmem:") << 10;
  process.resident_bytes =
      process.shared_bytes +
      ((number_after(rollup, "Pss_Anon:") + number_after(rollup, "SwapPss:")) << 10);
}

}  // namespace

uint64_t total_memory(std::vector<ProcessInfo>& processes, uint64_t exact_above) {
  const auto total = [&] {
    uint64_t sum = 0;
    for (const ProcessInfo& process : processes) sum += process.resident_bytes;
    return sum;
  };
  if (total() > exact_above) {
    for (ProcessInfo& process : processes) measure_exactly(process);
  }
  return total();
}

pid_t choose_victim(const std::vector<ProcessInfo>& processes) {
  const auto rank = [](const ProcessInfo& each) {
    // Code can give many small processes that name, which must not shield a large one.
    return each.resident_bytes * (each.name() == kSaverName ? 8 : 1);
  };
  const auto found = std::ranges::max_element(processes, {}, rank);
  return found == processes.end() ? 0 : found->pid;
}

std::string ProcessInfo::name() const {
  return trimmed(read_file(proc_folder() + "comm"));
}

bool ProcessInfo::has_memory() const {
  return number_after(read_file(proc_folder() + "status"), "\nVmSize:") > 0;
}

std::vector<ProcessInfo> descendants(Zombies zombies) {
  // The `children` files spare reading about every process on the machine, but not every kernel has
  // them.
  static const bool kernel_lists_children = ::access("/proc/thread-self/children", F_OK) == 0;
  std::vector<ProcessInfo> all_processes;
  if (!kernel_lists_children) {
    for (const std::string& name : list_folder("/proc")) {
      if (const auto process = to_number(name) ? read_process(name, zombies) : std::nullopt) {
        all_processes.push_back(*process);
      }
    }
  }
  std::vector<ProcessInfo> found;
  std::set<pid_t> seen;
  const auto add_children = [&](pid_t parent) {
    if (!kernel_lists_children) {
      for (const ProcessInfo& process : all_processes) {
        if (process.parent == parent && seen.insert(process.pid).second) found.push_back(process);
      }
      return;
    }
    for (const std::string& child : children_of(parent)) {
      if (!seen.insert(static_cast<pid_t>(to_number(child))).second) continue;
      if (const auto process = read_process(child, zombies)) found.push_back(*process);
    }
  };
  // A process that exits during the walk leaves its children to the guest, so the guest's own
  // children are listed again until there is no new one.
  size_t visited = 0;
  for (int pass = 0; pass < kMaxWalkPasses; ++pass) {
    const size_t seen_before = seen.size();
    add_children(::getpid());
    if (seen.size() == seen_before) break;
    while (visited < found.size()) add_children(found[visited++].pid);
  }
  return found;
}

}  // namespace sandhost::guest

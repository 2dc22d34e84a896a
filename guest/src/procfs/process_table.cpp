#include "procfs/process_table.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>

namespace sandhost::guest {
namespace {

Strings names_in(const std::string& path) {
  const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return list_folder(*folder);
}

// The first of these is field 3 in proc(5). Empty if the task has gone.
Strings stat_fields(const std::string& id) {
  const std::string line = read_whole("/proc/" + id + "/stat");
  const size_t name_end = line.rfind(')');
  if (name_end == std::string::npos) return {};
  Strings fields = split(std::string_view(line).substr(name_end + 1), ' ');
  if (fields.size() < 22) fields.clear();
  return fields;
}

std::optional<ProcessInfo> describe(const std::string& pid) {
  const Strings fields = stat_fields(pid);
  if (fields.empty()) return std::nullopt;
  const auto page_bytes = static_cast<uint64_t>(::getpagesize());
  ProcessInfo process{.pid = static_cast<pid_t>(to_number(pid)),
                      .parent = static_cast<pid_t>(to_number(fields[1])),
                      .session = static_cast<pid_t>(to_number(fields[3])),
                      .start_tick = to_number(fields[19]),
                      .resident_bytes = to_number(fields[21]) * page_bytes,
                      .minor_faults = to_number(fields[7]) + to_number(fields[8]),
                      .cpu_ticks = to_number(fields[11]) + to_number(fields[12]),
                      .major_faults = to_number(fields[9]),
                      .threads = to_number(fields[17])};
  process.live_thread = process.pid;
  if (fields[0] != "Z") return process;
  // A process whose first thread has exited shows as a zombie while its other threads run.
  if (process.threads <= 1) return std::nullopt;
  for (const std::string& thread : names_in("/proc/" + pid + "/task")) {
    const Strings own = stat_fields(thread);
    if (own.empty() || own[0] == "Z") continue;
    process.live_thread = static_cast<pid_t>(to_number(thread));
    process.resident_bytes = to_number(own[21]) * page_bytes;
    break;
  }
  return process;
}

Strings children_of(pid_t pid) {
  const std::string tasks = "/proc/" + std::to_string(pid) + "/task/";
  std::string listed;
  for (const std::string& thread : names_in(tasks)) {
    listed += read_whole(tasks + thread + "/children");
  }
  Strings children = split(listed, ' ');
  // gVisor lists a child's threads too, and killing one of those would kill its whole process.
  std::erase_if(children, [](const std::string& child) {
    const auto id = static_cast<pid_t>(to_number(child));
    return ::tgkill(id, id, 0) < 0 && errno == ESRCH;
  });
  return children;
}

// Zero where the kernel does not say.
pid_t last_pid() {
  static const Fd load_average(::open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (::pread(*load_average, text.data(), text.size() - 1, 0) <= 0) return 0;
  const std::string_view line = text.data();
  return static_cast<pid_t>(to_number(line.substr(line.rfind(' ') + 1)));
}

// Memory that no file backs, with pages that several processes share divided between them.
void count_share_of_memory(ProcessInfo& process) {
  const std::string rollup = read_whole(process.proc_folder() + "smaps_rollup");
  if (rollup.find("Pss_Anon:") == std::string::npos) return;
  process.shared_bytes = number_after(rollup, "Pss_Shmem:") << 10;
  process.resident_bytes =
      process.shared_bytes +
      ((number_after(rollup, "Pss_Anon:") + number_after(rollup, "SwapPss:")) << 10);
}

}  // namespace

uint64_t memory_held(std::vector<ProcessInfo>& processes, uint64_t enough) {
  const auto total = [&] {
    uint64_t sum = 0;
    for (const ProcessInfo& process : processes) sum += process.resident_bytes;
    return sum;
  };
  if (total() > enough) {
    for (ProcessInfo& process : processes) count_share_of_memory(process);
  }
  return total();
}

pid_t largest(const std::vector<ProcessInfo>& processes) {
  const auto found = std::ranges::max_element(processes, {}, &ProcessInfo::resident_bytes);
  return found == processes.end() ? 0 : found->pid;
}

std::vector<ProcessInfo> descendants() {
  // Following `children` avoids reading about the whole machine, but not every kernel has it.
  static const bool kernel_lists_children = ::access("/proc/thread-self/children", F_OK) == 0;
  std::vector<ProcessInfo> everyone;
  if (!kernel_lists_children) {
    for (const std::string& name : names_in("/proc")) {
      if (const auto process = to_number(name) ? describe(name) : std::nullopt) {
        everyone.push_back(*process);
      }
    }
  }
  std::vector<ProcessInfo> found;
  const auto add_children = [&](pid_t parent) {
    if (!kernel_lists_children) {
      std::copy_if(everyone.begin(), everyone.end(), std::back_inserter(found),
                   [&](const ProcessInfo& process) { return process.parent == parent; });
      return;
    }
    for (const std::string& child : children_of(parent)) {
      if (const auto process = describe(child)) found.push_back(*process);
    }
  };
  add_children(::getpid());
  for (size_t visited = 0; visited < found.size();) add_children(found[visited++].pid);
  return found;
}

Moment Moment::now() {
  static const auto ticks_per_second = static_cast<uint64_t>(::sysconf(_SC_CLK_TCK));
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  Moment moment;
  moment.tick_ = (static_cast<uint64_t>(time.tv_sec) * ticks_per_second) +
                 (static_cast<uint64_t>(time.tv_nsec) * ticks_per_second / 1'000'000'000);
  moment.last_pid_ = last_pid();
  if (moment.last_pid_ == 0) {
    for (const std::string& name : names_in("/proc")) {
      moment.highest_pid_ = std::max(moment.highest_pid_, static_cast<pid_t>(to_number(name)));
    }
  }
  return moment;
}

bool Moment::precedes(const ProcessInfo& process) const {
  if (highest_pid_) return process.pid > highest_pid_;
  return process.start_tick == tick_ ? process.pid > last_pid_ : process.start_tick > tick_;
}

bool Moment::anything_started_since() const {
  return last_pid_ == 0 || last_pid() != last_pid_;
}

}  // namespace sandhost::guest

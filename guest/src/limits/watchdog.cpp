#include "limits/watchdog.hpp"

#include <fcntl.h>

#include <array>
#include <csignal>

#include "limits/cgroup.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {
namespace {

using std::chrono::milliseconds;

// How long a killed process has to give its memory back before another is killed.
constexpr milliseconds kTimeToDie{100};
// Enough memory for an interpreter or a shell to delete the files that have filled the sandbox.
constexpr uint64_t kCleanUpBytes = uint64_t{32} << 20;
// Starting that interpreter or shell may store a little more.
constexpr uint64_t kStoredSlack = uint64_t{1} << 20;

// When to look again: before the headroom can be used up at 4 GiB a second, but without spending
// more than a fifth of the time on looking.
Clock::time_point next_check(uint64_t used, uint64_t limit, Clock::time_point began) {
  const uint64_t headroom = limit - std::min(used, limit);
  const milliseconds safe(std::clamp<uint64_t>(headroom >> 22, 5, 500));
  const auto now = Clock::now();
  return now + std::max<Clock::duration>(safe, 4 * (now - began));
}

// gVisor's figure for a process counts mapped files too. Its total does not, and includes tmpfs.
uint64_t memory_on_gvisor() {
  return number_after(read_whole("/proc/meminfo"), "AnonPages:") << 10;
}

Fd open_memory_events(const Options& options) {
  if (options.memory_events_fd < 0) {
    return open_memory_file(options.cgroup, "memory.events", "memory.oom_control");
  }
  check(::fcntl(options.memory_events_fd, F_SETFD, FD_CLOEXEC), "--memory-events");
  return Fd(options.memory_events_fd);
}

Strings with_image_folders(Strings folders, const Options& options) {
  folders.insert(folders.end(), options.image_folders.begin(), options.image_folders.end());
  return folders;
}

bool is_in_memory_cgroup_v1() {
  static const bool is_v1 = read_whole("/proc/self/cgroup").find(":memory:") != std::string::npos;
  return is_v1;
}

}  // namespace

Watchdog::Watchdog(const Options& options, const Strings& folders)
    : on_gvisor_(options.on_gvisor),
      has_network_(options.landlock_fd < 0),
      memory_limit_(options.watch_memory),
      disk_limit_(options.watch_disk),
      memory_events_(open_memory_events(options)),
      thrashing_(options),
      scanner_(with_image_folders(folders, options)),
      memory_(options, folders),
      disk_(folders, options.image_folders) {}

Watchdog::Tally Watchdog::breaches() const {
  Tally tally = breaches_;
  std::array<char, 256> text{};
  if (memory_events_ && ::pread(*memory_events_, text.data(), text.size() - 1, 0) > 0) {
    tally.by_kernel = number_after(text.data(), "\noom_kill ");
    tally.memory += tally.by_kernel;
  }
  return tally;
}

void Watchdog::arm() {
  const auto now = Clock::now();
  if (!std::exchange(is_armed_, true)) {
    if (memory_limit_ && !on_gvisor_) memory_.start();
    if (disk_limit_) disk_.start();
    if (!memory_limit_ && has_network_) network_due_ = next_check(0, thrashing_.limit(), now);
  }
  scanner_.forget();
  if (memory_limit_) memory_due_ = std::min(memory_due_, next_check(0, memory_limit_, now));
  if (disk_limit_) disk_due_ = std::min(disk_due_, next_check(0, disk_limit_, now));
}

void Watchdog::watch(Poller& poller) const {
  poller.wake_at(std::min({memory_due_, network_due_, disk_due_}));
  thrashing_.watch(poller);
}

void Watchdog::step() {
  const auto now = Clock::now();
  if (now >= memory_due_) check_memory();
  if (now >= network_due_) check_network_buffers();
  if (now >= disk_due_) {
    const auto began = Clock::now();
    judge_disk(disk_.measure_with_deleted(scanner_), began);
  }
  if (thrashing_.is_due()) kill_for_memory(thrashing_.look(memory_.stored_bytes()));
}

void Watchdog::kill_for_memory(pid_t victim) {
  if (victim == 0) return;
  ::kill(victim, SIGKILL);
  if (std::exchange(last_victim_, victim) == victim) return;
  last_kill_ = Clock::now();
  ++breaches_.memory;
}

void Watchdog::kill_largest(const std::vector<ProcessInfo>& processes) {
  // A dying process loses its page tables first, and its sockets and shared memory afterwards.
  const bool is_dying = std::ranges::count(processes, last_victim_, &ProcessInfo::pid) > 0;
  if (!is_dying || Clock::now() >= last_kill_ + kTimeToDie) kill_for_memory(largest(processes));
}

void Watchdog::check_memory() {
  const auto began = Clock::now();
  uint64_t used = 0;
  std::vector<ProcessInfo> processes;
  if (on_gvisor_) {
    used = memory_on_gvisor();
    if (used > memory_limit_) {
      processes = descendants();
      // The total is known; this makes each one's figure exact, to choose between them.
      memory_held(processes, 0);
      kill_for_memory(largest(processes));
    }
  } else {
    processes = descendants();
    used = measure_memory(processes);
  }
  // Code can make a look slow, with huge page tables for one. That must not buy it a long pause,
  // so slow looks may take half of the time.
  const auto now = Clock::now();
  const auto latest = next_check(used, memory_limit_, now) + milliseconds(20) + (now - began);
  memory_due_ = std::min(next_check(used, memory_limit_, began), latest);
}

uint64_t Watchdog::measure_memory(std::vector<ProcessInfo>& processes) {
  const uint64_t stored = memory_.stored_bytes() + disk_.bytes_on_shared_tmpfs();
  const uint64_t brim = memory_limit_ - std::min(memory_limit_ / 2, kCleanUpBytes);
  // No kill frees stored memory. While it does not grow, a session gets the room to delete it.
  stored_at_kill_ = std::min(stored_at_kill_, stored);
  const bool has_grown = stored > stored_at_kill_ + kStoredSlack;
  const uint64_t limit = memory_limit_ + (has_grown ? 0 : std::max(stored_at_kill_, brim) - brim);
  const uint64_t used = memory_.measure(processes, scanner_, stored, limit);
  if (used <= limit) return used;

  stored_at_kill_ = stored;
  kill_largest(processes);
  if (has_grown && stored > memory_limit_) {
    // The writer need not be the largest process.
    for (const ProcessInfo& process : processes) ::kill(process.pid, SIGKILL);
  }
  return used;
}

// Cgroup v1 does not charge TCP and UDP buffers to its memory limit.
void Watchdog::check_network_buffers() {
  const auto began = Clock::now();
  const uint64_t limit = thrashing_.limit();
  network_due_ = Clock::time_point::max();
  if (limit == 0 || !is_in_memory_cgroup_v1()) return;
  std::vector<ProcessInfo> processes;
  const uint64_t used = memory_.measure_with_network(processes, limit);
  if (used > limit) kill_largest(processes);
  network_due_ = next_check(used, limit, began);
}

// This is part of every run, so it scans the processes only if the last count could be out of date.
uint64_t Watchdog::measure_disk() {
  if (!disk_.has_deleted_files()) return disk_.measure();
  scanner_.forget();
  return disk_.measure_with_deleted(scanner_);
}

Watchdog::DiskRoom Watchdog::disk_room() {
  return {disk_limit_ ? disk_limit_ - std::min(disk_limit_, measure_disk()) : UINT64_MAX};
}

void Watchdog::DiskRoom::take(uint64_t wanted) {
  if (wanted > bytes) throw Failure("DiskFull", "that would pass the sandbox's disk limit");
  bytes -= wanted;
}

bool Watchdog::check_disk() {
  if (!disk_limit_) return true;
  // This check may skip the deleted files, so it must not put off the next one that counts them.
  const auto due = disk_due_;
  const auto began = Clock::now();
  const bool holds = judge_disk(measure_disk(), began);
  disk_due_ = std::min(disk_due_, due);
  return holds;
}

bool Watchdog::judge_disk(uint64_t used, Clock::time_point began) {
  // Only growth counts, so that a session can still delete what it wrote.
  const bool is_breach = used > std::max(disk_limit_, std::exchange(disk_used_, used));
  if (is_breach) {
    for (const ProcessInfo& process : descendants()) ::kill(process.pid, SIGKILL);
    ++breaches_.disk;
  }
  disk_due_ = next_check(used, disk_limit_, began);
  return !is_breach;
}

}  // namespace sandhost::guest

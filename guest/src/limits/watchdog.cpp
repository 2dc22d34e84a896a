#include "limits/watchdog.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <string>
#include <utility>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "limits/cgroup.hpp"
#include "limits/pacing.hpp"
#include "posix/files.hpp"

namespace sandhost::guest {
namespace {

using std::chrono::milliseconds;

// A killed process has this long to release its memory before another process is killed.
constexpr milliseconds kExitGrace{100};
// An interpreter or a shell needs about this much memory to delete the files that filled the
// sandbox.
constexpr uint64_t kCleanUpBytes = uint64_t{32} << 20;
// Starting that interpreter or shell can itself store a little, which does not count as growth.
constexpr uint64_t kStoredSlack = uint64_t{1} << 20;

Fd open_memory_events(const GuestOptions& options) {
  if (options.memory_events_fd < 0) {
    return open_memory_file(options.cgroup, "memory.events", "memory.oom_control");
  }
  return take_inherited_fd(options.memory_events_fd, SANDHOST_GUEST_MEMORY_EVENTS);
}

bool is_in_memory_cgroup_v1() {
  static const bool is_v1 = read_file("/proc/self/cgroup").find(":memory:") != std::string::npos;
  return is_v1;
}

}  // namespace

Watchdog::Watchdog(const GuestOptions& options, const Strings& folders)
    : on_gvisor_(options.on_gvisor),
      has_network_(options.landlock_fd < 0),
      memory_limit_(options.watch_memory),
      memory_events_(open_memory_events(options)),
      thrashing_(options),
      memory_(options, folders),
      storage_(options, folders, scanner_, thrashing_) {}

BreachCounts Watchdog::breaches() const {
  BreachCounts counts{.memory = memory_kills_, .disk = storage_.breaches()};
  std::array<char, 256> text{};
  if (memory_events_ && ::pread(memory_events_.get(), text.data(), text.size() - 1, 0) > 0) {
    counts.by_kernel = number_after(text.data(), "\noom_kill ");
    counts.memory += counts.by_kernel;
  }
  return counts;
}

void Watchdog::start_watching() {
  const auto now = Clock::now();
  if (!std::exchange(is_watching_, true)) {
    if (memory_limit_ && !on_gvisor_) memory_.start();
    if (!memory_limit_ && has_network_) network_due_ = next_check(0, thrashing_.limit(), now);
  }
  scanner_.invalidate();
  if (memory_limit_) memory_due_ = std::min(memory_due_, next_check(0, memory_limit_, now));
  storage_.start_watching();
}

void Watchdog::set_busy(bool is_busy) {
  thrashing_.set_busy(is_busy);
  storage_.set_busy(is_busy);
}

void Watchdog::watch(Poller& poller) const {
  poller.wake_at(std::min(memory_due_, network_due_));
  storage_.watch(poller);
  thrashing_.watch(poller);
}

void Watchdog::step() {
  const auto now = Clock::now();
  if (now >= memory_due_) check_memory();
  if (now >= network_due_) check_network_buffers();
  storage_.step();
  if (thrashing_.is_due()) kill_for_memory(thrashing_.check(memory_.stored_bytes()));
}

void Watchdog::kill_for_memory(pid_t victim) {
  if (victim == 0) return;
  ::kill(victim, SIGKILL);
  if (std::exchange(last_victim_, victim) == victim) return;
  last_kill_ = Clock::now();
  ++memory_kills_;
}

void Watchdog::kill_largest(const std::vector<ProcessInfo>& processes) {
  // A dying process loses its page tables first, and its sockets and shared memory afterwards.
  const bool is_dying = std::ranges::count(processes, last_victim_, &ProcessInfo::pid) > 0;
  if (!is_dying || Clock::now() >= last_kill_ + kExitGrace)
    kill_for_memory(choose_victim(processes));
}

void Watchdog::check_memory() {
  const auto began = Clock::now();
  uint64_t used = 0;
  std::vector<ProcessInfo> processes;
  if (on_gvisor_) {
    used = memory_on_gvisor();
    if (used > memory_limit_) {
      processes = descendants();
      // The total is already known. Measuring each process exactly is only to choose the victim.
      total_memory(processes, 0);
      kill_for_memory(choose_victim(processes));
    }
  } else {
    processes = descendants();
    used = measure_memory(processes);
  }
  memory_due_ = next_check(used, memory_limit_, began);
}

uint64_t Watchdog::measure_memory(std::vector<ProcessInfo>& processes) {
  const uint64_t stored = memory_.stored_bytes() + storage_.meter().bytes_on_shared_tmpfs();
  const uint64_t threshold = memory_limit_ - std::min(memory_limit_ / 2, kCleanUpBytes);
  // Killing a process frees no stored memory. As long as that memory does not grow, the limit is
  // raised enough for a session to delete it.
  stored_at_kill_ = std::min(stored_at_kill_, stored);
  const bool has_grown = stored > stored_at_kill_ + kStoredSlack;
  const uint64_t limit =
      memory_limit_ + (has_grown ? 0 : std::max(stored_at_kill_, threshold) - threshold);
  const uint64_t used = memory_.measure(processes, scanner_, stored, limit);
  if (used <= limit) return used;

  stored_at_kill_ = stored;
  kill_largest(processes);
  if (has_grown && stored > memory_limit_) {
    // The process that is writing the files need not be the largest, so all are killed.
    for (const ProcessInfo& process : processes) ::kill(process.pid, SIGKILL);
  }
  return used;
}

// Cgroup v1 does not charge TCP and UDP buffers to its memory limit.
void Watchdog::check_network_buffers() {
  const auto began = Clock::now();
  const uint64_t limit = thrashing_.limit();
  network_due_ = kNever;
  if (limit == 0 || !is_in_memory_cgroup_v1()) return;
  std::vector<ProcessInfo> processes;
  const uint64_t used = memory_.measure_with_network(processes, limit);
  if (used > limit) kill_largest(processes);
  network_due_ = next_check(used, limit, began);
}

}  // namespace sandhost::guest

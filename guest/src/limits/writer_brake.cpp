#include "limits/writer_brake.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

namespace sandhost::guest {
namespace {

// The kernel counts a process's time in ticks of 10 ms, so the writer stands out only after a few.
constexpr std::chrono::milliseconds kTimeToFindWriter{30};
// A write that was under way when the brake was applied may still add this much.
constexpr uint64_t kGrowthBeforeInterrupt = uint64_t{2} << 20;
constexpr uint64_t kGrowthBeforeKill = uint64_t{16} << 20;
constexpr unsigned kKillsBeforeAll = 3;

// A parent is changed before its children, but may fork between the listing and the change. The
// second pass finds that child.
void change_file_size_limits(bool is_braking) {
  rlimit own{};
  ::getrlimit(RLIMIT_FSIZE, &own);
  for (int pass = 0; pass < 2; ++pass) {
    for (const ProcessInfo& process : descendants()) {
      rlimit limit{};
      if (::prlimit(process.pid, RLIMIT_FSIZE, nullptr, &limit) < 0 ||
          (limit.rlim_cur == 0) == is_braking) {
        continue;
      }
      limit.rlim_cur = is_braking ? 0 : std::min(own.rlim_cur, limit.rlim_max);
      ::prlimit(process.pid, RLIMIT_FSIZE, &limit, nullptr);
    }
  }
}

}  // namespace

void WriterBrake::apply() {
  is_applied_ = true;
  change_file_size_limits(true);
}

void WriterBrake::mark(uint64_t level) {
  level_at_interrupt_ = level_at_kill_ = level;
  interrupt_due_ = Clock::now() + kTimeToFindWriter;
  kills_ = 0;
  system_ticks_.clear();
  for (const ProcessInfo& process : descendants())
    system_ticks_[process.pid] = process.system_ticks;
}

void WriterBrake::release() {
  if (std::exchange(is_applied_, false)) change_file_size_limits(false);
}

// Making files and filling pages is the kernel's work, so the writer is taken to be the process
// that has spent the most time there. Returns zero if none has spent any.
pid_t WriterBrake::likely_writer(const std::vector<ProcessInfo>& processes) const {
  pid_t writer = 0;
  uint64_t most = 1;
  for (const ProcessInfo& process : processes) {
    const auto known = system_ticks_.find(process.pid);
    const uint64_t before = known == system_ticks_.end() ? 0 : known->second;
    const uint64_t spent = process.system_ticks - std::min(process.system_ticks, before);
    if (spent < most) continue;
    most = spent;
    writer = process.pid;
  }
  return writer;
}

void WriterBrake::escalate(uint64_t level, bool is_dangerous) {
  const bool must_kill = is_dangerous && level > level_at_kill_ + kGrowthBeforeKill;
  const bool must_interrupt =
      level > level_at_interrupt_ + kGrowthBeforeInterrupt && Clock::now() >= interrupt_due_;
  if (!must_kill && !must_interrupt) return;
  const std::vector<ProcessInfo> processes = descendants();
  const pid_t writer = likely_writer(processes);
  if (must_kill) {
    level_at_kill_ = level;
    const bool kills_all = ++kills_ > kKillsBeforeAll;
    for (const ProcessInfo& process : processes) {
      if (kills_all || process.pid == writer) ::kill(process.pid, SIGKILL);
    }
  } else if (writer != 0) {
    level_at_interrupt_ = level;
    interrupt_due_ = Clock::now() + kTimeToFindWriter;
    ::kill(writer, SIGINT);
  }
}

}  // namespace sandhost::guest

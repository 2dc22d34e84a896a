#include "procfs/usage_meter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <string>
#include <utility>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

constexpr uint64_t kNsPerSecond = 1'000'000'000;
// A peak that is this close to the present size is not worth resetting.
constexpr uint64_t kPeakSlack = uint64_t{1} << 20;

uint64_t to_ns(const timeval& time) {
  return (static_cast<uint64_t>(time.tv_sec) * kNsPerSecond) +
         (static_cast<uint64_t>(time.tv_usec) * 1000);
}

// The process's clock is more exact than its ticks in /proc.
uint64_t own_cpu_ns(const ProcessInfo& process, uint64_t tick_ns) {
  // This is the id that clock_getcpuclockid gives, without its system call.
  const auto clock = static_cast<clockid_t>((~static_cast<unsigned>(process.pid) << 3U) | 2U);
  timespec time{};
  if (::clock_gettime(clock, &time) < 0) return process.cpu_ticks * tick_ns;
  return (static_cast<uint64_t>(time.tv_sec) * kNsPerSecond) + static_cast<uint64_t>(time.tv_nsec);
}

bool reset_peak_memory(const ProcessInfo& process) {
  const Fd file(::open((process.proc_folder() + "clear_refs").c_str(), O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), "5", 1) == 1;
}

}  // namespace

UsageMeter::UsageMeter(pid_t root, const ProcessTimestamp& alone_at)
    : root_(root), listed_at_(alone_at), processes_{{.pid = root, .live_thread = root}} {}

void UsageMeter::find_processes(const OrphanTest& is_own_orphan) {
  listed_at_ = ProcessTimestamp::now();
  processes_.clear();
  const std::set<pid_t> earlier_others = std::exchange(others_, {});
  const pid_t guest = ::getpid();
  std::map<pid_t, Seen> earlier = std::exchange(seen_, {});
  for (const ProcessInfo& process : descendants(Zombies::included)) {
    const bool was_own = earlier.contains(process.pid) || process.pid == root_;
    if (was_own ||
        (process.parent == guest ? !earlier_others.contains(process.pid) && is_own_orphan(process)
                                 : seen_.contains(process.parent))) {
      processes_.push_back(process);
      seen_[process.pid] = earlier[process.pid];
    } else {
      others_.insert(process.pid);
    }
  }
}

void UsageMeter::measure_memory(ProcessInfo& process, Seen& seen) {
  const std::string status = read_file(process.proc_folder() + "status");
  seen.resident_bytes = process.resident_bytes = number_after(status, "\nVmRSS:") << 10;
  seen.peak_bytes = number_after(status, "\nVmHWM:") << 10;
  const uint64_t new_peak = seen.peak_bytes > seen.earlier_peak_bytes ? seen.peak_bytes : 0;
  peak_bytes_ = std::max({peak_bytes_, seen.resident_bytes, new_peak});
}

void UsageMeter::sample(const OrphanTest& is_own_orphan, Figures figures) {
  static const uint64_t tick_ns = kNsPerSecond / static_cast<uint64_t>(::sysconf(_SC_CLK_TCK));
  if (processes_.size() > 1 || listed_at_.anything_started_since()) find_processes(is_own_orphan);
  total_ns_ = reaped_ns_;
  for (ProcessInfo& process : processes_) {
    Seen& seen = seen_[process.pid];
    const uint64_t own = std::max(own_cpu_ns(process, tick_ns), seen.own_ns);
    sampled_ns_ += own - std::exchange(seen.own_ns, own);
    total_ns_ += own + (process.children_ticks * tick_ns);
    if (figures == Figures::all) measure_memory(process, seen);
  }
  cpu_ns_ = std::max({cpu_ns_, total_ns_ - std::min(total_ns_, base_ns_), sampled_ns_});
  if (processes_.size() > 1)
    peak_bytes_ = std::max(peak_bytes_, total_memory(processes_, peak_bytes_));
}

void UsageMeter::restart() {
  base_ns_ = total_ns_;
  sampled_ns_ = cpu_ns_ = peak_bytes_ = 0;
  for (const ProcessInfo& process : processes_) {
    Seen& seen = seen_[process.pid];
    const bool is_past = seen.peak_bytes > seen.resident_bytes + kPeakSlack;
    seen.earlier_peak_bytes = is_past && !reset_peak_memory(process) ? seen.peak_bytes : 0;
  }
}

void UsageMeter::note_reaped(pid_t pid, const rusage& usage, bool is_orphan) {
  const bool was_own =
      std::erase_if(processes_, [&](const ProcessInfo& each) { return each.pid == pid; }) > 0;
  // An orphan that no sample has seen was short-lived, and there is no telling whose it was.
  if (!was_own && !(is_orphan && pid > root_ && !others_.contains(pid))) return;
  reaped_ns_ += to_ns(usage.ru_utime) + to_ns(usage.ru_stime);
  const uint64_t peak = static_cast<uint64_t>(usage.ru_maxrss) << 10;
  if (peak > seen_[pid].earlier_peak_bytes) peak_bytes_ = std::max(peak_bytes_, peak);
  seen_.erase(pid);
}

}  // namespace sandhost::guest

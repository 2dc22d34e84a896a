#include "procfs/cpu_waits.hpp"

#include <sched.h>

#include <algorithm>
#include <string>
#include <utility>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

double CpuWaits::usable_cpus() const {
  cpu_set_t set;
  const int count = ::sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
  return std::min<double>(count, millicpus_ / 1000.0);
}

void CpuWaits::sample(const std::vector<ProcessInfo>& processes, uint64_t used_ns,
                      uint64_t elapsed_ns) {
  std::map<uint64_t, ThreadTimes> earlier = std::exchange(threads_, {});
  double running = 0;
  double waiting = 0;
  double active_threads = 0;
  bool is_runnable = false;
  for (const ProcessInfo& process : processes) {
    const std::string pid = std::to_string(process.pid);
    const auto stat = is_runnable ? std::nullopt : read_process_stat(pid);
    is_runnable |= stat && stat->is_runnable;
    const std::string tasks = "/proc/" + pid + "/task/";
    for (const std::string& thread : list_folder(tasks)) {
      const std::string text = read_file(tasks + thread + "/schedstat");
      const ThreadTimes now{to_number(text), number_after(text, " ")};
      const ThreadTimes before = earlier[to_number(thread)];
      threads_[to_number(thread)] = now;
      if (now.running_ns <= before.running_ns || now.waiting_ns < before.waiting_ns) continue;
      running += static_cast<double>(now.running_ns - before.running_ns);
      waiting += static_cast<double>(now.waiting_ns - before.waiting_ns);
      ++active_threads;
    }
  }
  const auto used = static_cast<double>(used_ns);
  const auto elapsed = static_cast<double>(elapsed_ns);
  // The first sample has the threads' whole lives, which may have begun before the job.
  if (!std::exchange(has_sampled_, true)) running = waiting = 0;
  is_busy_ = is_runnable || used + waiting > elapsed / 2;
  wanted_millicpus_ =
      static_cast<uint32_t>(std::min<double>(1000 * (used + waiting) / elapsed, millicpus_));
  if (running == 0) return;

  // Processes that came and went between two samples are taken to have waited as the others did.
  double wanted =
      used + std::min(waiting * std::max(used / running, 1.0), std::max(waiting, elapsed));
  const double cpus = usable_cpus();
  if (active_threads > cpus) wanted = std::min(wanted, cpus * elapsed);
  const double parallelism = std::min({std::max(wanted / elapsed, 1.0), active_threads, cpus});
  lost_ns_ += (wanted - used) / parallelism;
  most_lost_ns_ = std::max(most_lost_ns_, lost_ns_);
}

}  // namespace sandhost::guest

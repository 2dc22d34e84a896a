#include "container/size_reporter.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <tuple>
#include <vector>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "posix/files.hpp"
#include "processes/environment.hpp"
#include "procfs/process_table.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::guest {
namespace {

constexpr std::chrono::milliseconds kSizeInterval{200};
// Measuring may take at most this part of the time.
constexpr int kSizeWorkShare = 100;

// Every line has a fixed length, so that a reader never meets half of an older line.
std::string meminfo_for(uint64_t total, uint64_t used) {
  constexpr size_t kLineLength = 26;
  std::string text;
  const auto add = [&](const std::string& name, uint64_t bytes) {
    const std::string number = std::to_string(bytes >> 10);
    text += name + ":";
    text.append(kLineLength - std::min(kLineLength - 1, name.size() + number.size()), ' ');
    text += number + " kB\n";
  };
  add("MemTotal", total);
  add("MemFree", total - used);
  add("MemAvailable", total - used);
  for (const std::string& name :
       split("Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty AnonPages Mapped "
             "Shmem Slab SReclaimable",
             ' ')) {
    add(name, name == "Active" || name == "AnonPages" ? used : 0);
  }
  return text;
}

// The counts of interrupts are left out too, because they are most of the file.
std::string stat_for(const cpu_set_t& cpus, const std::string& machine_stat) {
  std::string text;
  for (const std::string& line : split(machine_stat, '\n')) {
    const bool is_of_a_cpu = line.starts_with("cpu") && line[3] != ' ';
    if (is_of_a_cpu && !CPU_ISSET(to_number(line.substr(3)), &cpus)) continue;
    text += line.starts_with("intr ") ? line.substr(0, line.find(' ', 5)) : line;
    text += '\n';
  }
  return text;
}

}  // namespace

SizeReporter::SizeReporter(const GuestOptions& options, Strings& environment)
    : size_{options.shown_memory, static_cast<uint32_t>(options.shown_cpus),
            static_cast<uint32_t>(options.first_cpu < 0 ? ::sched_getcpu() : options.first_cpu)} {
  if (!size_.memory_bytes && !size_.cpus) return;
  const cpu_set_t allowed = seccomp::real_affinity();
  const cpu_set_t shown = seccomp::shown_cpus(allowed, size_);
  const bool hides_cpus = !CPU_EQUAL(&allowed, &shown);
  if (options.size_calls_fd >= 0) {
    listener_ = take_inherited_fd(options.size_calls_fd, SANDHOST_GUEST_SIZE_CALLS);
  } else if (options.on_gvisor) {
    // gVisor's CPUs are not the node's, so this costs the sandbox nothing.
    ::sched_setaffinity(0, sizeof shown, &shown);
  } else if (options.seal) {
    listener_ = seccomp::install_size_filter(hides_cpus);
  }
  due_ = Clock::now() + kSizeInterval;
  if (options.size_files_fd >= 0) {
    folder_ = take_inherited_fd(options.size_files_fd, SANDHOST_GUEST_SIZE_FILES);
    if (::faccessat(folder_.get(), "stat", F_OK, 0) == 0)
      machine_stat_ = options.machine_proc() + "/stat";
    write_files();
  } else if (hides_cpus) {
    const std::string count = std::to_string(size_.cpus);
    Strings counts{"PYTHON_CPU_COUNT=" + count};
    if (!listener_ && !options.on_gvisor)
      counts.insert(counts.end(), {"OMP_NUM_THREADS=" + count, "GOMAXPROCS=" + count});
    environment = merge_environment(counts, environment);
  }
}

void SizeReporter::watch(Poller& poller, bool is_busy) const {
  poller.want_read(listener_);
  if (is_busy && folder_) poller.wake_at(due_);
}

void SizeReporter::step(const Poller& poller) {
  seccomp_notif call{};
  const bool is_asked = listener_ && poller.ready(listener_) &&
                        ::ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) == 0;
  if (const auto start = Clock::now(); (is_asked || folder_) && start >= due_) {
    std::vector<ProcessInfo> processes = descendants();
    struct statfs files{};
    ::statfs("/dev/shm", &files);
    used_bytes_ = std::min(size_.memory_bytes, total_memory(processes, size_.memory_bytes / 2) +
                                                   ((files.f_blocks - files.f_bfree) *
                                                    static_cast<uint64_t>(files.f_bsize)));
    write_files();
    due_ =
        start + std::max<Clock::duration>(kSizeInterval, (Clock::now() - start) * kSizeWorkShare);
  }
  if (is_asked) seccomp::answer_size_call(listener_, call, size_, used_bytes_);
}

void SizeReporter::write_files() const {
  if (!folder_) return;
  rewrite("meminfo", meminfo_for(size_.memory_bytes, used_bytes_));
  rewrite("memory.current", std::to_string(used_bytes_) + "\n");
  if (machine_stat_.empty()) return;
  rewrite("stat",
          stat_for(seccomp::shown_cpus(seccomp::real_affinity(), size_), read_file(machine_stat_)));
}

// A mount shows the file itself and not its name, so it cannot be replaced by a new one.
void SizeReporter::rewrite(const char* name, std::string_view content) const {
  const Fd file(::openat(folder_.get(), name, O_WRONLY | O_CLOEXEC));
  const ssize_t length = ::write(file.get(), content.data(), content.size());
  if (length > 0) std::ignore = ::ftruncate(file.get(), length);
}

}  // namespace sandhost::guest

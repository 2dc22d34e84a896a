#include "procfs/process_timestamp.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/linux/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

// Returns the pid that the kernel gave out last, or zero if the kernel does not say.
pid_t last_pid() {
  static const Fd load_average(::open("/proc/loadavg", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (::pread(load_average.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  const std::string_view line = text.data();
  return static_cast<pid_t>(to_number(line.substr(line.rfind(' ') + 1)));
}

}  // namespace

ProcessTimestamp ProcessTimestamp::now() {
  static const auto ticks_per_second = static_cast<uint64_t>(::sysconf(_SC_CLK_TCK));
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  ProcessTimestamp stamp;
  stamp.tick_ = (static_cast<uint64_t>(time.tv_sec) * ticks_per_second) +
                (static_cast<uint64_t>(time.tv_nsec) * ticks_per_second / 1'000'000'000);
  stamp.last_pid_ = last_pid();
  if (stamp.last_pid_ == 0) {
    for (const std::string& name : list_folder("/proc")) {
      stamp.highest_pid_ = std::max(stamp.highest_pid_, static_cast<pid_t>(to_number(name)));
    }
  }
  return stamp;
}

bool ProcessTimestamp::precedes(const ProcessInfo& process) const {
  if (highest_pid_) return process.pid > highest_pid_;
  return process.start_tick == tick_ ? process.pid > last_pid_ : process.start_tick > tick_;
}

bool ProcessTimestamp::anything_started_since() const {
  return last_pid_ == 0 || last_pid() != last_pid_;
}

}  // namespace sandhost::guest

// Reads what /proc says of a process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace sandhost::inline posix {

// The fields of /proc/PID/stat that sandhost uses. proc(5) describes them.
struct ProcessStat {
  // Returns whether every thread has exited. A process whose first thread has exited shows as a
  // zombie while its other threads run.
  bool has_exited() const { return is_zombie && threads <= 1; }

  bool is_zombie = false;
  bool is_runnable = false;
  pid_t parent = 0;
  pid_t session = 0;
  uint64_t minor_faults = 0;  // This count includes the children that have been waited for.
  uint64_t major_faults = 0;
  uint64_t cpu_ticks = 0;  // The sum of user and system time.
  uint64_t system_ticks = 0;
  uint64_t children_ticks = 0;  // The CPU time of the children that have been waited for.
  uint64_t threads = 0;
  uint64_t start_tick = 0;  // With the pid, this identifies a process until the next boot.
  uint64_t resident_pages = 0;
};

// Reads /proc/ID/stat, where `id` is a pid, a thread's id or "self". Returns nothing if the task
// has gone or is hidden from this user.
std::optional<ProcessStat> read_process_stat(const std::string& id);

// Returns the path under /proc/self/fd that names the file that is open as `fd`.
std::string fd_path(int fd);

}  // namespace sandhost::inline posix

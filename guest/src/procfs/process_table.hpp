// Reads what /proc says about the guest's descendants, which are all of the code's processes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace sandhost::guest {

// The copy of a Python that saves its state has this name.
inline constexpr std::string_view kSaverName = "sandhost-save";

// A snapshot of one process.
struct ProcessInfo {
  // Returns the folder in /proc that shows the process's memory and files, with a trailing slash.
  std::string proc_folder() const { return "/proc/" + std::to_string(live_thread) + "/"; }
  // Returns false for a process that is exiting, which refuses to show its files as a process that
  // is not dumpable does.
  bool has_memory() const;
  // Returns the name that `ps` shows.
  std::string name() const;

  pid_t pid = 0;
  pid_t parent = 0;
  pid_t session = 0;
  // When the process started, in clock ticks since boot.
  uint64_t start_tick = 0;
  uint64_t resident_bytes = 0;
  // The part of `resident_bytes` that is shared memory. It is zero until total_memory() has
  // measured the process exactly.
  uint64_t shared_bytes = 0;
  // This count includes the faults of the children that the process has reaped.
  uint64_t minor_faults = 0;
  uint64_t cpu_ticks = 0;
  // The part of `cpu_ticks` that was spent in the kernel.
  uint64_t system_ticks = 0;
  // The CPU time of the children that the process has reaped.
  uint64_t children_ticks = 0;
  uint64_t major_faults = 0;
  uint64_t threads = 0;
  // A thread that is still running. Once the first thread has exited, /proc shows memory and files
  // only under another thread's id.
  pid_t live_thread = 0;
};

enum class Zombies : uint8_t { omitted, included };

// Returns every process below the guest, with parents before their children.
std::vector<ProcessInfo> descendants(Zombies zombies = Zombies::omitted);

// Returns the memory of all of `processes`. The cheap figure is too high, because it counts mapped
// files, and shared pages once for each process. If it is above `exact_above`, this measures each
// process exactly, which is slow, and updates its entry.
uint64_t total_memory(std::vector<ProcessInfo>& processes, uint64_t exact_above);

// Returns the pid of the process to kill for memory, or zero if there is none. That is the largest,
// but one that is only saving a state counts as much larger than it is.
pid_t choose_victim(const std::vector<ProcessInfo>& processes);

}  // namespace sandhost::guest

// Enforces the memory and disk limits on backends whose kernel does not, and counts the breaches on
// all backends.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "base/poller.hpp"
#include "limits/disk_allowance.hpp"
#include "limits/memory_meter.hpp"
#include "limits/open_files.hpp"
#include "limits/storage_guard.hpp"
#include "limits/thrash_detector.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// How many times each limit has been breached since the guest started.
struct BreachCounts {
  unsigned memory = 0;
  unsigned disk = 0;
  // The part of `memory` that the kernel's out-of-memory killer caused.
  unsigned by_kernel = 0;
};

// Measures the sandbox periodically, and more often as usage nears a limit. A breach of the memory
// limit kills the largest process, and a StorageGuard stops the writers of too many files.
class Watchdog {
 public:
  // `folders` are those that the code can write to. `options` must outlive the watchdog.
  Watchdog(const GuestOptions& options, const Strings& folders);

  // Schedules the checks. Call it whenever code starts.
  void start_watching();
  // Says whether any job is running. Call it before each wait.
  void set_busy(bool is_busy);
  // Makes the next wait end when a check is due.
  void watch(Poller& poller) const;
  // Runs the checks that are due.
  void step();

  // Returns the allowance from which a job takes what the guest itself writes.
  DiskAllowance disk_allowance() { return DiskAllowance(storage_); }
  StorageGuard& storage() { return storage_; }
  // Returns the current counts. A job compares two results to learn what happened while it ran.
  BreachCounts breaches() const;

 private:
  void kill_for_memory(pid_t victim);
  void kill_largest(const std::vector<ProcessInfo>& processes);
  void check_memory();
  uint64_t measure_memory(std::vector<ProcessInfo>& processes);
  void check_network_buffers();

  bool on_gvisor_;
  bool has_network_;
  uint64_t memory_limit_;
  // The cgroup's file that counts the kernel's out-of-memory kills, if the guest has it.
  Fd memory_events_;
  ThrashDetector thrashing_;
  OpenFileScanner scanner_;
  MemoryMeter memory_;
  StorageGuard storage_;
  bool is_watching_ = false;
  Clock::time_point memory_due_ = kNever;
  Clock::time_point network_due_ = kNever;
  // The stored memory that was left after the last kill, less what has been deleted since.
  uint64_t stored_at_kill_ = 0;
  pid_t last_victim_ = 0;
  Clock::time_point last_kill_;
  unsigned memory_kills_ = 0;
};

}  // namespace sandhost::guest

// Keeps the sandbox's files within the disk limit and, where they are in memory, within their share
// of the memory limit, so that a full disk never costs the session.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "base/poller.hpp"
#include "limits/disk_meter.hpp"
#include "limits/open_files.hpp"
#include "limits/thrash_detector.hpp"
#include "limits/writer_brake.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// Measures the files, more often as they near a limit, and brakes their writers when they are over
// one and still growing. Only growth is a breach, so that a session can delete what it wrote.
class StorageGuard {
 public:
  // `folders` are those that the code can write to. The other arguments must outlive the guard.
  StorageGuard(const GuestOptions& options, Strings folders, OpenFileScanner& scanner,
               const ThrashDetector& cgroup);

  // Finds the file systems now, so that the first input file need not wait for that.
  void warm_up();
  // Call it whenever code starts. That code may write again, since it may first make room.
  void start_watching();
  // Says whether any job is running. Call it before each wait.
  void set_busy(bool is_busy);
  // Makes the next wait end when a check is due.
  void watch(Poller& poller) const { poller.wake_at(due()); }
  // Runs the check if it is due.
  void step();
  // Checks at once, to catch code that passes a limit and exits between two periodic checks.
  void check_now();

  // Returns how much the guest may write to the workspace. Throws JobError with
  // ErrorCode::disk_full if that is less than `wanted`. With `counts_processes`, files in memory
  // also leave what the code's processes hold now.
  uint64_t require_room(uint64_t wanted, bool counts_processes);

  // Returns how many checks have found a breach.
  unsigned breaches() const { return breaches_; }
  // Returns a message with the cause of the last breach, and its cure.
  std::string explain_breach() const { return explain(breached_); }
  // Returns such a message if there is no room for files now, and otherwise an empty string.
  std::string explain_if_full();
  // Returns a message if files take much of the memory limit, and otherwise an empty string.
  std::string explain_memory_in_files();
  const DiskMeter& meter() const { return meter_; }

 private:
  enum class Bound : uint8_t { disk_limit, memory_limit, machine };

  // One measurement, compared with the limits.
  struct Reading {
    bool is_over() const { return disk_room < 0 || memory_room < 0; }
    uint64_t room() const {
      return is_over() ? 0 : static_cast<uint64_t>(std::min(disk_room, memory_room));
    }
    Bound tightest() const {
      return memory_room < disk_room ? Bound::memory_limit : Bound::disk_limit;
    }

    // The bytes that are left under each limit, which are negative beyond it.
    int64_t disk_room = INT64_MAX;
    int64_t memory_room = INT64_MAX;
    // A figure that grows whenever the files do.
    uint64_t level = 0;
    // Whether the excess threatens the sandbox or the machine.
    bool is_dangerous = false;
  };

  void start();
  Clock::time_point due() const;
  void check();
  bool has_code_run(const std::vector<ProcessInfo>& processes);
  FileUsage measure(const std::vector<ProcessInfo>& processes);
  FileUsage measure_between_checks();
  Reading judge(const FileUsage& usage, std::vector<ProcessInfo>* processes = nullptr) const;
  int64_t room_beside(std::vector<ProcessInfo>& processes, const FileUsage& usage) const;
  void enforce(const Reading& reading, bool may_escalate);
  Bound bound_of_file_system(const std::string& folder) const;
  const char* cure_for_memory() const;
  std::string explain(Bound bound) const;

  const GuestOptions& options_;
  OpenFileScanner& scanner_;
  const ThrashDetector& cgroup_;
  DiskMeter meter_;
  WriterBrake brake_;
  bool has_started_ = false;
  bool is_busy_ = false;
  uint64_t memory_limit_ = 0;
  Clock::time_point due_ = kNever;
  // When the last full measurement ended, and how long it took.
  Clock::time_point measured_at_;
  Clock::duration measuring_time_{};
  // Whether the code or the guest may have written since that measurement.
  bool may_have_written_ = true;
  uint64_t activity_ = 0;
  uint64_t level_ = 0;
  unsigned breaches_ = 0;
  Bound breached_ = Bound::disk_limit;
};

}  // namespace sandhost::guest

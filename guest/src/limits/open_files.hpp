// Finds what the code's processes have open or mapped, from /proc. Both meters use the result.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "limits/hidden_usage.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// The totals over all of the code's processes.
struct OpenFiles {
  uint64_t descriptors = 0;
  uint64_t pipes = 0;
  uint64_t sockets = 0;
  uint64_t mappings = 0;
  // The kernel's memory for epoll and inotify instances.
  uint64_t watch_bytes = 0;
  // The number of fds that were sent on a socket and have not been received. /proc does not show
  // their files.
  uint64_t in_flight = 0;
  // The processes that are not dumpable, and so do not show their files.
  std::vector<pid_t> unreadable;

  // The space in deleted files that are still open.
  uint64_t deleted_bytes = 0;
  // The deleted files that are mapped but not open.
  HiddenUsageEstimator::Extents deleted_mappings;
  // The shared anonymous mappings, each of which is a file in the kernel's internal tmpfs.
  HiddenUsageEstimator::Extents shared_mappings;
};

// Returns a number that changes when one of `processes` runs, starts or ends.
uint64_t activity_of(const std::vector<ProcessInfo>& processes);

// Scans processes, and caches the result so that an idle sandbox costs little.
class OpenFileScanner {
 public:
  // Makes later scans count the deleted files that were below one of `folders`.
  void count_deleted_files_in(Strings folders) {
    folders_ = std::move(folders);
    invalidate();
  }

  // Returns the totals for `processes`, valid until the next call. Returns the cached result if the
  // processes have not run since the last scan.
  const OpenFiles& scan(const std::vector<ProcessInfo>& processes);
  // Makes the next scan ignore the cache.
  void invalidate() { activity_.reset(); }

 private:
  Strings folders_;
  std::optional<uint64_t> activity_;
  OpenFiles found_;
};

}  // namespace sandhost::guest

// What the code's processes have open or mapped, according to /proc.
#pragma once

#include "limits/hidden_files.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

struct OpenFiles {
  uint64_t descriptors = 0;
  uint64_t pipes = 0;
  uint64_t sockets = 0;
  uint64_t mappings = 0;
  // The kernel's memory for epoll and inotify instances.
  uint64_t watch_bytes = 0;
  // Descriptors that were sent on a socket and have not been received. Their files cannot be seen.
  uint64_t in_flight = 0;
  // Processes that are not dumpable, and so do not show their files.
  std::vector<pid_t> unreadable;

  // The space that deleted files take while they are open.
  uint64_t deleted_bytes = 0;
  // Deleted files that are mapped and not open.
  HiddenFiles::Extents deleted_mappings;
  // Shared anonymous mappings, each of which is a file in the kernel's own tmpfs.
  HiddenFiles::Extents shared_mappings;
};

class OpenFileScanner {
 public:
  // Only deleted files that were under these folders count.
  explicit OpenFileScanner(Strings folders) : folders_(std::move(folders)) {}

  // Repeats the last answer if the processes have not run since, so an idle sandbox costs little.
  const OpenFiles& scan(const std::vector<ProcessInfo>& processes);
  // Makes the next scan a real one.
  void forget() { activity_.reset(); }

 private:
  Strings folders_;
  std::optional<uint64_t> activity_;
  OpenFiles found_;
};

}  // namespace sandhost::guest

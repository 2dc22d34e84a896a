// Measures the space that the sandbox's files take, on disk and in memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "limits/folder_size.hpp"
#include "limits/hidden_usage.hpp"
#include "limits/open_files.hpp"
#include "limits/tmpfs.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// What the sandbox's files take. A file in memory is usually in both kinds of figure.
struct FileUsage {
  // Returns the memory that the files take, with the kernel's own records of them.
  uint64_t all_memory() const { return memory_bytes + (memory_files * kInodeBytes); }

  // What counts against the disk limit.
  uint64_t disk_bytes = 0;
  // The content and the number of the files that are in memory.
  uint64_t memory_bytes = 0;
  uint64_t memory_files = 0;
};

// A folder that has a tmpfs to itself is measured with one statfs(2). With --watch-disk any other
// folder is walked, and deleted files that are still open or mapped are found through /proc.
class DiskMeter {
 public:
  // Everything in `folders` counts, and the first holds the workspace. In the folders of
  // --watch-growth only growth counts, because what they hold at first belongs to the image.
  DiskMeter(const GuestOptions& options, Strings folders);

  // Finds out where the files are kept, and records the baseline. Call it once, before any code has
  // run and before any other method.
  void start();
  // Measures the files that have a name, and adds the last count of deleted files.
  FileUsage measure();
  // Like measure(), but counts the deleted files again, which means reading about every process.
  FileUsage measure_with_deleted(OpenFileScanner& scanner,
                                 const std::vector<ProcessInfo>& processes);
  // Adds to the last walk all that its file systems have gained since, and walks nothing. The
  // result is too low only if others freed space just as the sandbox took it. Without `has_written`
  // the gain since the last call is known to be others', and is left out.
  FileUsage estimate(bool has_written);
  // Counts the files on each tmpfs whose kernel does not. Unless `is_urgent`, it does so only now
  // and then.
  void count_unreported_files(bool is_urgent);

  // Returns whether the last count found any deleted files.
  bool has_deleted_files() const { return deleted_bytes_ > 0; }
  // Returns whether the last walk met so many files that an estimate is worth its doubt.
  bool is_slow() const;
  // These two say whether the workspace is in memory, and whether any writable folder is.
  bool is_workspace_in_memory() const { return is_workspace_in_memory_; }
  bool uses_memory() const { return is_walk_in_memory_ || !tmpfs_.empty(); }
  // Returns how much of the last measurement is in memory, on a tmpfs that the sandbox shares with
  // others.
  uint64_t bytes_on_shared_tmpfs() const;
  const Strings& folders() const { return folders_; }
  // Returns the folders whose deleted files no tmpfs's figure includes, the image's among them.
  Strings all_walked_folders() const;
  const std::vector<OwnTmpfs>& own_tmpfs() const { return tmpfs_; }

 private:
  uint64_t walk_image_folders() const;
  void update_image_growth();
  FolderSize use_of_walked_file_systems() const;
  void note_gain(bool has_written);
  FileUsage total();

  const GuestOptions& options_;
  Strings folders_;
  std::vector<OwnTmpfs> tmpfs_;
  // The folders that have no tmpfs to themselves. The figure of a tmpfs needs no walk, and already
  // includes deleted files.
  Strings walked_folders_;
  bool is_walk_in_memory_ = false;
  bool is_workspace_in_memory_ = false;
  FolderSize walked_;
  uint64_t deleted_bytes_ = 0;
  HiddenUsageEstimator hidden_;
  // How full the walked file systems were when they were last looked at, and what they have gained
  // since the last walk.
  FolderSize last_use_;
  FolderSize gained_;
  Clock::time_point recount_due_;

  uint64_t image_bytes_at_start_;
  uint64_t image_growth_ = 0;
  // How full the image folders' file systems were when they were last walked.
  int64_t use_at_image_walk_ = 0;
};

}  // namespace sandhost::guest

// Measures the space that the sandbox's files take, for --watch-disk.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "limits/hidden_usage.hpp"
#include "limits/open_files.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// A folder that has a tmpfs to itself is measured with one statfs(2). Any other folder is walked,
// and deleted files that are still open or mapped are found through /proc.
class DiskMeter {
 public:
  // Everything in `folders` counts. In `image_folders`, only growth counts, because what they hold
  // at first belongs to the image.
  DiskMeter(Strings folders, Strings image_folders);

  // Records the baseline. Call it before any code has run.
  void start();
  // Returns the bytes in files that have a name, plus the last count of deleted files.
  uint64_t measure();
  // Like measure(), but counts the deleted files again, which means reading about every process.
  uint64_t measure_with_deleted(OpenFileScanner& scanner);
  // Returns whether the last count found any deleted files.
  bool has_deleted_files() const { return deleted_bytes_ > 0; }
  // Returns how much of the last measurement is in memory, on a tmpfs that the sandbox shares with
  // others.
  uint64_t bytes_on_shared_tmpfs() const;

 private:
  uint64_t walk_image_folders() const;
  uint64_t image_growth();

  Strings folders_;
  Strings image_folders_;
  uint64_t image_bytes_at_start_;
  uint64_t image_growth_ = 0;
  // How full the image folders' file systems were when they were last walked.
  int64_t use_at_image_walk_ = 0;
  // The folders that the last measurement walked. A dedicated tmpfs needs no walk, and its figure
  // already includes deleted files.
  Strings walked_folders_;
  uint64_t walked_bytes_ = 0;
  uint64_t deleted_bytes_ = 0;
  HiddenUsageEstimator hidden_;
};

// How much of one tmpfs is in use.
struct TmpfsUsage {
  uint64_t device = 0;
  uint64_t data_bytes = 0;
  uint64_t inodes = 0;
};

// Returns the usage of the tmpfs that is mounted at `folder`, or nothing if none is mounted there.
std::optional<TmpfsUsage> dedicated_tmpfs_usage(const std::string& folder);

}  // namespace sandhost::guest

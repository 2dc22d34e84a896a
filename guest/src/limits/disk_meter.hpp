#pragma once

#include "limits/open_files.hpp"

namespace sandhost::guest {

// Measures the space that the sandbox's files take.
class DiskMeter {
 public:
  // `image_folders` are writable too, but what they hold at first is the image's, and is free.
  DiskMeter(Strings folders, Strings image_folders);

  // Call before any code has run.
  void start();
  // Measures the files that have a name, and adds the last count of deleted ones.
  uint64_t measure();
  // Also counts the deleted files again, which means reading about every process.
  uint64_t measure_with_deleted(OpenFileScanner& scanner);
  bool has_deleted_files() const { return deleted_bytes_ > 0; }
  // How much of the last measurement is in memory, on a tmpfs that others use too.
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
  // A tmpfs of the sandbox's own needs no walk, and its figure includes deleted files.
  Strings walked_folders_;
  uint64_t walked_bytes_ = 0;
  uint64_t deleted_bytes_ = 0;
  HiddenFiles hidden_;
};

struct TmpfsUse {
  uint64_t device = 0;
  uint64_t data_bytes = 0;
  uint64_t inodes = 0;
};
// Nothing unless `folder` has a tmpfs to itself.
std::optional<TmpfsUse> own_tmpfs(const std::string& folder);

}  // namespace sandhost::guest

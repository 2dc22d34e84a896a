// Makes the disks of VMs, for `storage: disk`.
#pragma once

#include <cstdint>
#include <string>

#include "common/deadline.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::microvm {

// A disk is a file with no name, so the kernel frees it when QEMU ends, however that happens.
// Immutable, so any thread may use it.
class DiskMaker {
 public:
  // `folder_option` is the value of `storage_folder`. Throws Error if there is no folder on disk,
  // or no mke2fs.
  explicit DiskMaker(const std::string& folder_option);

  // Returns a disk with an empty ext4 file system, which has room for more than `bytes` of files.
  // Throws Error.
  Fd make(uint64_t bytes, const Deadline& deadline) const;
  // Returns the disk for a VM that is only booted to be saved, and never mounts it.
  static Fd make_placeholder();

  const std::string& folder() const { return folder_; }

 private:
  std::string folder_;
  std::string mke2fs_;
};

}  // namespace sandhost::bundled::microvm

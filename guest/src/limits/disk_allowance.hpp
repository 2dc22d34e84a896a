// Keeps the guest's own writes, which it makes for the host, within the room for the sandbox's
// files.
#pragma once

#include <cstdint>

namespace sandhost::guest {

class StorageGuard;

// Holds a part of the room, and asks for more when that is spent. Other writers are thus noticed,
// and a job that writes nothing measures nothing.
class DiskAllowance {
 public:
  // `guard` must outlive the allowance.
  explicit DiskAllowance(StorageGuard& guard) : guard_(&guard) {}

  // Spends `wanted` bytes, which are about to be written. Throws JobError with ErrorCode::disk_full
  // if they do not fit.
  void take(uint64_t wanted);
  // Adds the size of a file that the bytes of the next take() replace.
  void refund(uint64_t freed) { refunded_ += freed; }

 private:
  StorageGuard* guard_;
  uint64_t held_ = 0;
  uint64_t spent_ = 0;
  uint64_t refunded_ = 0;
};

}  // namespace sandhost::guest

// Keeps the guest's own writes, which it makes for the host, within the sandbox's disk limit.
#pragma once

#include <algorithm>
#include <cstdint>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"

namespace sandhost::guest {

class DiskAllowance {
 public:
  explicit DiskAllowance(uint64_t bytes) : bytes_(bytes) {}

  // Spends `wanted` bytes. Throws JobError with ErrorCode::disk_full if too few are left.
  void take(uint64_t wanted) {
    if (wanted > bytes_)
      throw JobError(ErrorCode::disk_full, "that would pass the sandbox's disk limit");
    bytes_ -= wanted;
  }
  // Adds the size of a file that is being replaced.
  void refund(uint64_t freed) { bytes_ += std::min(freed, UINT64_MAX - bytes_); }

 private:
  uint64_t bytes_;
};

}  // namespace sandhost::guest

#include "limits/disk_allowance.hpp"

#include <algorithm>
#include <utility>

#include "limits/storage_guard.hpp"

namespace sandhost::guest {
namespace {

// A file of any size takes at least a block.
constexpr uint64_t kLeastCharge = 4096;
// A job that writes less than this is spared the measuring of the code's memory.
constexpr uint64_t kSmallWriteBytes = uint64_t{1} << 20;

}  // namespace

void DiskAllowance::take(uint64_t wanted) {
  const uint64_t growth = wanted - std::min(wanted, std::exchange(refunded_, 0));
  if (growth == 0) return;
  const uint64_t charge = std::max(growth, kLeastCharge);
  spent_ += std::min(charge, UINT64_MAX - spent_);
  if (charge > held_) {
    const bool is_small = spent_ <= kSmallWriteBytes;
    // The rest of the room is left for whatever else is writing.
    held_ = guard_->require_room(growth, !is_small) / 4;
    if (is_small) held_ = std::min(held_, kSmallWriteBytes);
  }
  held_ -= std::min(held_, charge);
}

}  // namespace sandhost::guest

#include "limits/hidden_usage.hpp"

#include <algorithm>
#include <utility>

namespace sandhost::guest {

uint64_t HiddenUsageEstimator::estimate(const Extents& files, int64_t level,
                                        uint64_t most_new_bytes) {
  const int64_t growth = std::max<int64_t>(level - std::exchange(last_level_, level), 0);
  uint64_t new_files = 0;
  for (const auto& [inode, extent] : files) new_files += bounds_.contains(inode) ? 0 : 1;
  const uint64_t share =
      std::min(static_cast<uint64_t>(growth), most_new_bytes) / std::max<uint64_t>(new_files, 1);

  Extents bounds = files;
  uint64_t total = 0;
  for (auto& [inode, bound] : bounds) {
    const auto known = bounds_.find(inode);
    bound = std::max(bound, known == bounds_.end() ? share : known->second);
    total = std::min(total + std::min(bound, kUnknownExtent), kUnknownExtent);
  }
  bounds_ = std::move(bounds);
  baseline_ = files.empty() ? level : std::min(baseline_, level);
  return std::min(total, static_cast<uint64_t>(level - baseline_));
}

}  // namespace sandhost::guest

// Decides when a limit that is enforced by measuring must next be checked.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "base/clock.hpp"

namespace sandhost::guest {

inline constexpr std::chrono::milliseconds kShortestCheckInterval{5};

// Returns when to check again. That is before code could use up the headroom at 4 GiB a second, but
// late enough that checks take at most a fifth of the time. `began` is when this check started.
inline Clock::time_point next_check(uint64_t used, uint64_t limit, Clock::time_point began) {
  const uint64_t headroom = limit - std::min(used, limit);
  const std::chrono::milliseconds safe(
      std::clamp<uint64_t>(headroom >> 22, kShortestCheckInterval.count(), 500));
  const auto now = Clock::now();
  return now + std::max<Clock::duration>(safe, 4 * (now - began));
}

}  // namespace sandhost::guest

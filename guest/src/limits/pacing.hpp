// Decides when periodic work, such as the check of a measured limit, is next due.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "base/clock.hpp"

namespace sandhost::guest {

inline constexpr std::chrono::milliseconds kShortestCheckInterval{5};

// Returns when to repeat work that started at `began` and has just ended. That is after `least`,
// and late enough that the work takes at most a fifth of the time.
inline Clock::time_point next_turn(Clock::duration least, Clock::time_point began) {
  const auto now = Clock::now();
  return now + std::max(least, 4 * (now - began));
}

// Returns when to check again, which is if possible before code could use up the headroom at 4 GiB
// a second. `began` is when this check started.
inline Clock::time_point next_check(uint64_t used, uint64_t limit, Clock::time_point began) {
  const uint64_t headroom = limit - std::min(used, limit);
  const std::chrono::milliseconds safe(
      std::clamp<uint64_t>(headroom >> 22, kShortestCheckInterval.count(), 500));
  // Code can make a check slow, with huge page tables or by keeping the CPUs busy. That must not
  // earn it a long pause, so slow checks may take up to half of the time.
  const auto now = Clock::now();
  const auto latest = now + safe + std::chrono::milliseconds(20) + (now - began);
  return std::min(next_turn(safe, began), latest);
}

}  // namespace sandhost::guest

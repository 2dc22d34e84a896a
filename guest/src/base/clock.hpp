// The clock for every deadline in the guest.
#pragma once

#include <chrono>

namespace sandhost::guest {

using Clock = std::chrono::steady_clock;

// A deadline that never passes.
inline constexpr Clock::time_point kNever = Clock::time_point::max();

}  // namespace sandhost::guest

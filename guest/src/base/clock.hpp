// The clock for every deadline in the guest.
#pragma once

#include <chrono>

namespace sandhost::guest {

using Clock = std::chrono::steady_clock;

// A deadline that never passes.
inline constexpr Clock::time_point kNever = Clock::time_point::max();

// How long a host may stay silent before it has said what its lease is.
inline constexpr std::chrono::milliseconds kFirstLease{60'000};

}  // namespace sandhost::guest

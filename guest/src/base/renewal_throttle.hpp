// Spares whatever enforces a lease from being told of every frame that renews it.
#pragma once

#include "base/clock.hpp"

namespace sandhost::guest {

class RenewalThrottle {
 public:
  // Returns whether to pass this renewal on. If so, holds back those of the next `interval`.
  bool admit(Clock::duration lease, Clock::duration interval) {
    // A changed lease is always passed on, because a `setup` frame that arrives in pieces changes
    // it just after a renewal.
    if (lease == lease_ && Clock::now() < renew_after_) return false;
    lease_ = lease;
    renew_after_ = Clock::now() + interval;
    return true;
  }

 private:
  Clock::duration lease_{};
  Clock::time_point renew_after_;
};

}  // namespace sandhost::guest

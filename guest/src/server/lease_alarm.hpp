// Ends a guest whose loop cannot notice that the lease has run out.
//
// Code can block the guest in a system call, for example by sending it a socket that lingers when
// it is closed. The sandbox must still end if the host has died.
#pragma once

#include "base/clock.hpp"

namespace sandhost::guest {

class LeaseAlarm {
 public:
  // Makes the process exit a few seconds after `lease` from now, unless this is called again.
  void renew(Clock::duration lease);

 private:
  Clock::duration lease_{};
  Clock::time_point renew_after_;
};

}  // namespace sandhost::guest

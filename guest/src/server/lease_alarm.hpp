// Ends a guest whose loop cannot notice that the lease has run out.
//
// Code can block the guest in a system call, for example by sending it a socket that lingers when
// it is closed. The sandbox must still end if the host has died.
#pragma once

#include "base/clock.hpp"
#include "base/renewal_throttle.hpp"

namespace sandhost::guest {

class LeaseAlarm {
 public:
  // Makes the process exit a few seconds after `lease` from now, unless this is called again.
  void renew(Clock::duration lease);

 private:
  RenewalThrottle throttle_;
  bool is_catching_alarms_ = false;
};

}  // namespace sandhost::guest

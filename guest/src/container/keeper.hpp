// Implements --keep and --kept, for engines that attach the host's stream to a container's second
// process.
//
// The container's first process is the keeper. It exits, and so ends the container, when the
// serving guest exits, stops renewing its lease, or never arrives.
#pragma once

#include <string>

#include "base/clock.hpp"
#include "base/renewal_throttle.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

// Acts as the keeper until the sandbox should end. Waits up to `timeout` for the serving guest, and
// passes `refusal` on to it.
void run_keeper(Clock::duration timeout, const std::string& refusal);

// The serving guest's connection to its keeper. A default-constructed client has no keeper, and
// renew() then does nothing.
class KeeperClient {
 public:
  // Connects to the keeper, and sets `refusal` to the keeper's reason to run no code, if it has
  // one. Throws std::system_error if no keeper appears.
  static KeeperClient join(std::string& refusal);

  // Tells the keeper that the host is alive, so that the sandbox lasts for at least `lease` more.
  void renew(Clock::duration lease);

 private:
  Fd socket_;
  RenewalThrottle throttle_;
};

}  // namespace sandhost::guest

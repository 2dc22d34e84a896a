// Checks, for --canary, that the sandbox's network is closed.
#pragma once

#include <string>

namespace sandhost::guest {

// Tries to connect to `address`, which is IP:PORT, for up to a few seconds. Returns an empty string
// as soon as an attempt fails. If every attempt succeeds, or the address is invalid, returns the
// reason to refuse to run code.
std::string check_canary(const std::string& address);

}  // namespace sandhost::guest

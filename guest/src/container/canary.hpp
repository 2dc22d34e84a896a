// Checks, for --canary, that the sandbox's network is closed.
#pragma once

#include <string>

namespace sandhost::guest {

// Tries to connect to each of `addresses`, which are IP:PORT and are separated by commas. Returns
// an empty string once all of them are shown to be blocked. If one still accepts connections after
// a few seconds, or is invalid, returns the reason to refuse to run code.
std::string check_canary(const std::string& addresses);

}  // namespace sandhost::guest

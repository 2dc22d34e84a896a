#pragma once

#include <string>

namespace sandhost::guest {

// Why no code may run, if a TCP connection to `address` (IP:PORT) goes on succeeding.
std::string check_canary(const std::string& address);

}  // namespace sandhost::guest

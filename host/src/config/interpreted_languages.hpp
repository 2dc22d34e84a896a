// The built-in languages that have a driver, and so keep their state between a session's cells.
#pragma once

#include <vector>

#include "protocol/protocol.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> interpreted_languages();

// Returns whether the command that a config has given a language can still run its driver.
bool fits_driver(const protocol::Language& language);

}  // namespace sandhost::detail

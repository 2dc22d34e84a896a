// The built-in languages that have a driver, and so keep their state between a session's cells.
#pragma once

#include <vector>

#include "protocol/protocol.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> interpreted_languages();

}  // namespace sandhost::detail

// The built-in languages whose code is compiled and then run.
#pragma once

#include <vector>

#include "protocol/protocol.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> compiled_languages();

}  // namespace sandhost::detail

// The built-in languages whose code is compiled and then run.
#pragma once

#include <string_view>
#include <vector>

#include "protocol/protocol.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> compiled_languages();

// Returns `language` with the file name that `code` needs. Java wants that of its public class.
protocol::Language fitted_to_code(protocol::Language language, std::string_view code);

}  // namespace sandhost::detail

// Parses JSON text that may come from an untrusted source.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace sandhost::detail {

// Parses `text`. Throws Error if it is not JSON, is too long or is nested too deeply. The message
// never quotes the text, which may hold a user's code.
nlohmann::json parse_json(std::string_view text);

// Applies `overrides` to `base` as a JSON merge patch, in which objects merge key by key, and
// returns the result as text. Throws as parse_json does.
std::string merge_json(std::string_view base, std::string_view overrides);

}  // namespace sandhost::detail

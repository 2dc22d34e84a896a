#pragma once

#include <sandhost/host.hpp>

#include <nlohmann/json_fwd.hpp>

namespace sandhost::detail {

// Throws Error for text that is not JSON, or is too long or too deeply nested.
nlohmann::json parse_json(std::string_view text);
// Objects merge key by key.
std::string merge_json(std::string_view base, std::string_view overrides);
HostOptions parse_host_options(std::string_view json);

}  // namespace sandhost::detail

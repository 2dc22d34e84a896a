// Reads the options of a host from the JSON that the C API takes.
#pragma once

#include <sandhost/host.hpp>

#include <string_view>

namespace sandhost::detail {

// Parses a JSON object of host options. Throws Error if a key or a value is not valid.
HostOptions parse_host_options(std::string_view json);

}  // namespace sandhost::detail

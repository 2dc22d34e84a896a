// Writes out the config that is in force, for `sandhost config show`.
#pragma once

#include <string>

#include "config/config.hpp"
#include "config/sources.hpp"

namespace sandhost::detail {

// Returns YAML in which a comment gives each value's source. Values are as they were written, so
// that no variable is expanded, and any that may be a secret is masked.
std::string render_config(const ConfigSources& sources, const Config& config);

// Returns a scalar as it was written, with any login or query of a URL masked.
std::string shown_value(const Node& node);

}  // namespace sandhost::detail

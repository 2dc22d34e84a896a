#pragma once

#include "base/os.hpp"

namespace sandhost::guest {

// The guest's own environment, with defaults for what code expects to find.
Strings base_environment();
// `base` with each NAME=VALUE of `overrides` set.
Strings merged(Strings base, const Strings& overrides);
std::string temporary_folder();

}  // namespace sandhost::guest

// Builds the environment of the processes that the guest starts. Each entry is NAME=VALUE.
#pragma once

#include <string>

#include "posix/strings.hpp"

namespace sandhost::guest {

// Returns the guest's own environment, with defaults for PATH, HOME and LANG, and for the tools
// whose own defaults cannot work in a sandbox.
Strings base_environment();

// Returns `base` with each entry of `overrides` added. An entry replaces any other of the same
// name.
Strings merge_environment(Strings base, const Strings& overrides);

// Returns the prefix in which pip and npm install. It is saved with a session, and is not returned
// with a run's files.
std::string package_folder();

// Returns $TMPDIR, or /tmp if that is not set.
std::string temporary_folder();

// Returns the value of a variable, or an empty string. `name` ends with "=".
std::string value_in(const Strings& environment, const std::string& name);

}  // namespace sandhost::guest

// The advice that `sandhost plugin test` gives a plugin's author when a case fails.
#pragma once

#include <string_view>

#include "kit/worker_process.hpp"

namespace sandhost::testing {

// Returns the likely cause of a failure in the named case, or nothing if the failure says it all.
std::string_view advice_on_case(std::string_view name);

// Returns the advice for a case in which the plugin crashed, exited or hung.
std::string_view advice_on_ending(const Ending& ending);

// Returns the advice for a case that leaked a resource, whatever the case's name.
std::string_view advice_on_leaks();

}  // namespace sandhost::testing

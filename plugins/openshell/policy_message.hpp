// Converts a policy from the form of its file to the form that the gateway's API takes.
#pragma once

#include "common/json.hpp"

namespace sandhost::bundled::openshell {

// Returns the SandboxPolicy message for a policy file. If `file` is null, returns a policy that
// allows no network.
Json policy_message(Json file);

}  // namespace sandhost::bundled::openshell

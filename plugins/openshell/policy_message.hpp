#pragma once

#include "common/json.hpp"

namespace sandhost::bundled::openshell {

// The SandboxPolicy for a policy file, which is null if there is none.
Json policy_message(Json file);

}  // namespace sandhost::bundled::openshell

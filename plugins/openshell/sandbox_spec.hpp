// What the gateway is asked to make and to run.
#pragma once

#include "common/deadline.hpp"
#include "common/json.hpp"
#include "common/os.hpp"

namespace sandhost::bundled::openshell {

// Its main command ends, and the sandbox with it, when the guest does or has not come in time.
Json sandbox_spec(const Json& options, const Json& policy, const sandhost_sandbox_spec& limits,
                  Clock::duration time_to_come);
// It reads the guest from its input, and becomes it.
Strings guest_command(size_t guest_bytes, const Json& policy, const sandhost_sandbox_spec& limits);

}  // namespace sandhost::bundled::openshell

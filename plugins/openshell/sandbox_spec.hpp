// Builds the description of a sandbox for the gateway, and the command that starts the guest in it.
#pragma once

#include "common/deadline.hpp"
#include "common/json.hpp"
#include "openshell/codec.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::openshell {

// Returns a SandboxSpec message with no image. The sandbox ends when the guest exits, or if the
// guest has not been uploaded within `time_left` or the option `attach_timeout`, whichever is
// shorter.
Json sandbox_spec(const Json& options, const Json& policy, const sandhost_sandbox_spec& limits,
                  Clock::duration time_left);

// Returns a command that takes the guest from a GuestStream, has the sandbox's main command run it
// with the image's environment, and attaches to it. `policy` is the user's policy file.
Strings guest_command(GatewayProtocol protocol, const Json& policy,
                      const sandhost_sandbox_spec& limits);

// Returns the command that gives the guest a new stream.
Strings resume_command();

}  // namespace sandhost::bundled::openshell

// Checks from inside a container that its engine did what the plugin asked. An engine can accept a
// limit and then drop it, or leave a mount writable below a read-only one.
#pragma once

#include "base/options.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Runs the checks that `options` asks for. Adds each limit that does not hold to `hello`, and sets
// a refusal there if the user required that limit. Where the guest can measure what the engine does
// not enforce, turns that on in `options`.
void inspect_container(GuestOptions& options, protocol::Hello& hello);

}  // namespace sandhost::guest

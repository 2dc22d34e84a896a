// Prepares a sandbox whose policy has network rules to use the host's egress proxy.
#pragma once

#include "jobs/sandbox_state.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Writes the files that clients need in protocol::kEgressFolder, and listens on
// protocol::kProxyPort. Call it before any code has run. Throws std::system_error.
void set_up_proxy(SandboxState& sandbox, const protocol::Confinement& wanted);

}  // namespace sandhost::guest

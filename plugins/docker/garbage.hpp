// Implements `sandhost gc` for an engine.
#pragma once

#include <sandhost/plugin.hpp>

#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Removes the containers of dead hosts, and the copies of the guest that no container uses.
// Reports each to `sweep`, and removes nothing in a dry run. Throws Error.
void collect_garbage(EngineClient& client, plugin::Sweep& sweep, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

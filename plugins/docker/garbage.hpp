// What `sandhost gc` removes from an engine.
#pragma once

#include <sandhost/plugin.hpp>

#include "docker/api.hpp"

namespace sandhost::bundled::docker {

// Removes the containers of dead hosts, and the copies of the guest that no container uses.
void collect_garbage(Api& api, plugin::Sweep& sweep, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

// The volumes that hold a sandbox's workspace and /tmp, for `storage: disk`.
//
// They have no names, so the engine removes them with their container even if the host has died.
#pragma once

#include <string>

#include "common/json.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Adds the volumes to `request`, which creates a container whose labels it already has.
void add_disk_volumes(Json& request, bool is_podman);

// Makes the volumes empty, and gives them to the user and group `user`, before their first use. On
// Podman, `container` is the sandbox's own. Docker writes nothing to a container whose root is
// read-only, so there it is another that mounts the same volumes. Throws Error.
void hand_over_volumes(EngineClient& client, const std::string& container, unsigned user,
                       const Deadline& deadline);

}  // namespace sandhost::bundled::docker

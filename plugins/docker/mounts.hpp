// Turns the option `mounts` into the Engine API's mounts, all of which are read-only.
#pragma once

#include "common/json.hpp"

namespace sandhost::bundled::docker {

// Returns the engine's mount for one entry of the option. Throws Error if the entry is not usable.
Json mount_of(const Json& entry);

// Throws Error if the source of a bind mount in `mounts` does not exist on this machine.
void require_sources(const Json& mounts);

// Throws Error if a path in `mounts` has a character that Podman would read as syntax. Its socket
// joins a mount's fields into a line of CSV without quoting them, and parses that.
void require_plain_names(const Json& mounts);

// Returns `mounts`, and a read-only bind mount for each of this machine's mounts below their
// sources. crun brings such submounts along writable, even when it is asked to leave them out.
Json with_submounts(const Json& mounts);

}  // namespace sandhost::bundled::docker

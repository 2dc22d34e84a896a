// The user's `mounts`, as the engine is asked for them.
#pragma once

#include "common/json.hpp"

namespace sandhost::bundled::docker {

// Takes one entry of the option. Throws Error if it is not usable.
Json mount_of(const Json& entry);

// Throws Error for a `source` that this machine lacks.
void require_sources(const Json& mounts);

// Adds a read-only mount for each of this machine's mounts that lies below a source. crun brings
// those along writable, even when it is asked to leave them out.
Json with_submounts(const Json& mounts);

}  // namespace sandhost::bundled::docker

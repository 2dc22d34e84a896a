// Covers the kernel's files that describe the machine with files that describe the sandbox.
#pragma once

#include "common/confinement/protocol/spawn_request.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Mounts read-only stand-ins for a cgroup's limits, and for the parts of /proc and /sys that give
// the memory and the CPUs. Returns the folder for the guest's --size-files, through which they can
// be written. Call it once the sandbox's /proc is mounted. Throws std::system_error.
Fd mount_size_files(const SpawnRequest& request);

}  // namespace sandhost::bundled::confinement

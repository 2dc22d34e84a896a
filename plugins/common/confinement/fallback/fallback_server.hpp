// The fork server for a machine that denies user namespaces. It confines each sandbox with Landlock
// and seccomp alone, under a supervisor of its own.
#pragma once

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Serves each SpawnRequest on kRequestFd until that socket closes. `guest` is the guest's
// executable, opened before root was given up. The process must have one thread.
void run_fallback_server(const HelperConfig& config, const Fd& guest);

}  // namespace sandhost::bundled::confinement

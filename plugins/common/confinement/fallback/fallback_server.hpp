// The fork server for a machine that denies user namespaces. It confines each sandbox with Landlock
// and seccomp alone, under a supervisor of its own.
#pragma once

#include "common/confinement/fallback/fallback_files.hpp"
#include "common/confinement/protocol/helper_config.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Serves each SpawnRequest on kRequestFd until that socket closes. The process must have one
// thread.
void run_fallback_server(const HelperConfig& config, const FallbackFiles& files);

}  // namespace sandhost::bundled::confinement

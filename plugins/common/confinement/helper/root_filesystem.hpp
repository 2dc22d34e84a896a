// Builds the read-only root file system that all of a helper's sandboxes share.
#pragma once

#include "common/confinement/protocol/helper_config.hpp"

namespace sandhost::bundled::confinement {

// Mounts the part of the root that needs no configuration, and makes it the working folder. The
// calling process must be the first in new user, mount and pid namespaces. Throws NamespacesDenied
// if the machine forbids a step, and otherwise std::system_error.
void begin_root();

// Completes the root and pivots into it. Throws as begin_root does.
void enter_root(const HelperConfig& config);

}  // namespace sandhost::bundled::confinement

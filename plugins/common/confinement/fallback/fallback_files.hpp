// What the helper reads before it gives up root, for sandboxes that have no namespaces.
#pragma once

#include "common/confinement/protocol/etc_files.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// These come from files that the sandboxes' user may be unable to reach.
struct FallbackFiles {
  // An O_PATH fd of the guest's executable.
  Fd guest;
  EtcManifest etc;
};

}  // namespace sandhost::bundled::confinement

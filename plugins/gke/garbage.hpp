// Implements `sandhost gc` for a namespace.
#pragma once

#include <sandhost/plugin.hpp>

#include "gke/kube_client.hpp"

namespace sandhost::bundled::gke {

// Removes the objects of dead hosts, and the copies of the guest that no pod mounts. Jobs are
// listed only if `with_jobs`, because the Role for pool mode may not list them. Throws Error.
void collect_garbage(KubeClient& client, bool with_jobs, plugin::Sweep& sweep,
                     const Deadline& deadline);

}  // namespace sandhost::bundled::gke

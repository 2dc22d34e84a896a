// `mode: pool`: each sandbox is a pod, and the host reaches its guest through an exec stream.
#pragma once

#include <sandhost/plugin.hpp>

#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// Creates a pod, waits for it to run, and starts the guest in it. Throws Error, after removing the
// pod.
plugin::Started start_pod(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const Deadline& deadline);

}  // namespace sandhost::bundled::gke

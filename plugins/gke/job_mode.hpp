// `mode: job`: each sandbox is a Job whose guest replays one script from a ConfigMap. The host
// reads the guest's output from the pod's log.
#pragma once

#include <sandhost/plugin.hpp>

#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// Creates a Job that runs `script`, and waits for its pod to start. Throws Error, whose code is
// SANDHOST_LOST unless it is certain that the script has not started and never will.
plugin::Started start_job(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const sandhost_script& script, const Deadline& deadline);

}  // namespace sandhost::bundled::gke

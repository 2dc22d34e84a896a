// Starts a command in a running pod, and waits out the faults on the way to its node.
#pragma once

#include "gke/kube_client.hpp"

namespace sandhost::bundled::gke {

// Thrown when the API server or the node will not run the command, as when the container has ended.
struct ExecRefused : Error {
  using Error::Error;
};

// Runs `command` in `pod`, and returns once it has written something or has ended, so it must write
// before it reads. While the API server is down or cannot reach the node, tries again until
// `deadline`. Throws PodStoppedWaiting if the pod ends meanwhile, and otherwise ExecRefused or
// Error.
RelayedStream exec_when_reachable(KubeClient& client, const ObjectRef& pod, const Strings& command,
                                  const Deadline& deadline);

}  // namespace sandhost::bundled::gke

// Finds a node for a sandbox, whatever its CPU architecture is. A pod must name its guest before it
// has a node, and a node pool may have no node yet, so the scheduler is asked with one pod for each
// architecture in turn.
#pragma once

#include <sandhost/plugin.hpp>

#include <functional>
#include <string_view>

#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// Calls `start` with a plan for a pod, and again with another plan for as long as it throws
// NoSuitableNode, WrongArchitecture or PodStoppedWaiting and there is something left to try.
// `start` must remove its pod before it throws. Throws Error.
plugin::Started place_sandbox(Cluster& cluster, std::string_view id, const Deadline& deadline,
                              const std::function<plugin::Started(const PodPlan&)>& start);

}  // namespace sandhost::bundled::gke

// What both modes do with a sandbox's pod: wait for it, ask how it ended, and remove it. Every
// function that takes a deadline throws Error.
#pragma once

#include <string>
#include <string_view>

#include "common/json.hpp"
#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// Thrown when the cluster has said that the pod has not started, so no code has run in it.
struct PodNotStarted : Error {
  using Error::Error;
};

// Creates the ConfigMap that holds the guest, unless it exists.
void ensure_guest(Cluster& cluster, const Deadline& deadline);

// Returns the selector for every object of the sandbox with this id.
LabelSelector id_label(std::string_view id);

// Deletes the sandbox's objects of one kind, such as "pods", when their uids are not known.
void remove_all_of(KubeClient& client, const std::string& resource, std::string_view id,
                   const Deadline& deadline);

// Returns the pod once its container has started. Throws PodNotStarted as soon as the cluster shows
// that it will not start. `job` is the name of the pod's Job, or empty for a bare pod.
Json await_pod(Cluster& cluster, std::string_view id, const std::string& job,
               const Deadline& deadline);

// Returns whether the pod's container is running or has run.
bool has_started(const Json& pod);

// Returns whether a pod whose guest has vanished was killed for its memory. Waits a few seconds for
// the kubelet to report that.
bool ran_out_of_memory(KubeClient& client, const std::string& pod, const Deadline& deadline);

// Deletes the pod. Unless the caller knows that its code `has_ended`, first waits for the kubelet
// to stop the container.
void remove_pod(KubeClient& client, const ObjectRef& pod, bool has_ended, const Deadline& deadline);

}  // namespace sandhost::bundled::gke

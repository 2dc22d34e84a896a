// What both modes do with a sandbox's pod: wait for it, ask how it ended, and remove it. Every
// function that takes a deadline throws Error.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "common/json.hpp"
#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// Thrown when the cluster has said that the pod has not started, so no code has run in it.
struct PodNotStarted : Error {
  using Error::Error;
};

// Thrown when no node suits the pod, and none is on its way. One of another architecture might.
struct NoSuitableNode : PodNotStarted {
  using PodNotStarted::PodNotStarted;
};

// Thrown when the pod has been given a node on which its guest cannot run.
struct WrongArchitecture : PodNotStarted {
  WrongArchitecture(std::string architecture, const std::string& why)
      : PodNotStarted(SANDHOST_UNAVAILABLE, why), of_node(std::move(architecture)) {}

  std::string of_node;
};

// Thrown when a pod has ended while the host could not reach it.
struct PodStoppedWaiting : Error {
  using Error::Error;
};

// Creates the ConfigMap that holds `guest`, unless it exists.
void ensure_guest(Cluster& cluster, const GuestBinary& guest, const Deadline& deadline);

// Returns the selector for every object of the sandbox with this id.
LabelSelector id_label(std::string_view id);

// Deletes the sandbox's objects of one kind, such as "pods", when their uids are not known.
void remove_all_of(KubeClient& client, const std::string& resource, std::string_view id,
                   const Deadline& deadline);

// Returns the pod once its container has started. Throws PodNotStarted as soon as the cluster shows
// that it will not start. `job` is the name of the pod's Job, or empty for a bare pod.
Json await_pod(Cluster& cluster, const PodPlan& plan, const std::string& job,
               const Deadline& deadline);

// If no selector ties the pod to its architecture, waits until it has a node, and throws
// WrongArchitecture if that node is shown to have another. Otherwise returns at once.
void check_node(Cluster& cluster, const PodPlan& plan, const std::string& job,
                const Deadline& deadline);

// Returns whether the pod's container is running.
bool is_running(const Json& pod);

// Asks whether the pod has ended or been deleted. Returns false if the API server cannot say.
bool has_stopped(KubeClient& client, const ObjectRef& pod, const Deadline& deadline);

// Returns whether the pod's container is running or has run.
bool has_started(const Json& pod);

// Returns whether a pod whose guest has vanished was killed for its memory. Waits a few seconds for
// the kubelet to report that.
bool ran_out_of_memory(KubeClient& client, const std::string& pod, const Deadline& deadline);

// Deletes the pod. Unless the caller knows that its code `has_ended`, first waits for the kubelet
// to stop the container.
void remove_pod(KubeClient& client, const ObjectRef& pod, bool has_ended, const Deadline& deadline);

}  // namespace sandhost::bundled::gke

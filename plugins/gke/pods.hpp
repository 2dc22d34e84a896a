// A sandbox's pod, in either mode: waiting for it, asking after it, and removing it.
#pragma once

#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

// The cluster says that the pod has not started, and why.
struct Stuck : Error {
  using Error::Error;
};

void ensure_guest(Cluster& cluster, const Deadline& deadline);

// Every object of the sandbox with this id has this label.
Label id_label(std::string_view id);

// Deletes the sandbox's objects of one kind, such as "pods", where their uids are not known.
void remove_all_of(Api& api, const std::string& resource, std::string_view id,
                   const Deadline& deadline);

// Returns the pod once its container has started. Throws Stuck as soon as it is plain that it will
// not. `job` is empty for a bare pod.
Json await_pod(Cluster& cluster, std::string_view id, const std::string& job,
               const Deadline& deadline);

bool has_started(const Json& pod);

// For a pod whose guest has gone without a word.
bool ran_out_of_memory(Api& api, const std::string& pod, const Deadline& deadline);

// Unless its code is known to have ended, waits until the kubelet has seen to that.
void remove_pod(Api& api, const Identity& pod, bool has_ended, const Deadline& deadline);

}  // namespace sandhost::bundled::gke

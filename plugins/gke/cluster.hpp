// The state that all of a backend's sandboxes share.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/failed_removals.hpp"
#include "gke/canaries.hpp"
#include "gke/kube_client.hpp"
#include "gke/manifests.hpp"

namespace sandhost::bundled::gke {

// A client for the cluster, what has been learnt about it, and the pods whose removal has to be
// tried again. Each sandbox holds a reference, because a probe may replace the backend's.
// Thread-safe.
class Cluster {
 public:
  // `builder` must outlive the cluster. Throws Error if the kubeconfig is not usable, or the API
  // server does not answer.
  Cluster(const Manifests& builder, const Deadline& deadline)
      : manifests(builder),
        client(find_context(builder.options())),
        version(client.server_version(deadline)) {}
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() { retry_removals(); }

  // Remembers a sandbox whose pod could not be removed because the API server was down. A Job needs
  // no such care, because it has a time to live.
  void remove_later(std::string id) { unremoved_ids_.keep(std::move(id)); }
  // Spends a few seconds at most on removing those pods.
  void retry_removals() noexcept;

  // Returns the CPU architecture to try first.
  std::string likely_architecture();
  // Sets that architecture. An empty one brings back the first guess.
  void expect_architecture(std::string architecture);

  const Manifests& manifests;
  KubeClient client;
  const Json version;
  Canaries canaries{client, manifests};

 private:
  std::mutex architecture_mutex_;
  std::string expected_architecture_;
  FailedRemovals<std::string> unremoved_ids_;
};
using ClusterPtr = std::shared_ptr<Cluster>;

}  // namespace sandhost::bundled::gke

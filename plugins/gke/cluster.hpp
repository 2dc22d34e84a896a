// The state that all of a backend's sandboxes share.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "gke/kube_client.hpp"
#include "gke/manifests.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::gke {

// A client for the cluster, and the pods whose removal has to be tried again. Each sandbox holds a
// reference, because a probe may replace the backend's. Thread-safe.
class Cluster {
 public:
  // `builder` must outlive the cluster. Throws Error if the kubeconfig is not usable.
  explicit Cluster(const Manifests& builder)
      : manifests(builder), client(find_context(builder.options())) {}
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() { retry_removals(); }

  // Remembers a sandbox whose pod could not be removed because the API server was down. A Job needs
  // no such care, because it has a time to live.
  void remove_later(std::string id) noexcept;
  // Spends a few seconds at most on removing those pods. Returns at once if another thread is
  // doing so.
  void retry_removals() noexcept;

  const Manifests& manifests;
  KubeClient client;

 private:
  std::mutex mutex_;
  Strings unremoved_ids_;
};
using ClusterPtr = std::shared_ptr<Cluster>;

}  // namespace sandhost::bundled::gke

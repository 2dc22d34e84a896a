#include "gke/cluster.hpp"

#include <utility>

#include "gke/pods.hpp"

namespace sandhost::bundled::gke {

std::string Cluster::likely_architecture() {
  const std::scoped_lock lock(architecture_mutex_);
  if (!expected_architecture_.empty()) return expected_architecture_;
  // Without a selector or the right to read the node, nothing would show that a guess is wrong. The
  // user is then asked to choose a compute class that matches this machine. An image of the
  // user's own may have only one architecture, which is most likely this machine's too.
  if (manifests.has_compute_class() || manifests.options().contains("image"))
    return std::string(kArchitecture);
  return text_at(version, "platform") == "linux/arm64" ? "arm64" : "amd64";
}

void Cluster::expect_architecture(std::string architecture) {
  const std::scoped_lock lock(architecture_mutex_);
  expected_architecture_ = std::move(architecture);
}

void Cluster::retry_removals() noexcept {
  const Deadline deadline(5s);
  unremoved_ids_.retry([&](const std::string& id) { remove_all_of(client, "pods", id, deadline); });
}

}  // namespace sandhost::bundled::gke

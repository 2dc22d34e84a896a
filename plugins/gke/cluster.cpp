#include "gke/cluster.hpp"

#include <utility>

#include "gke/pods.hpp"

namespace sandhost::bundled::gke {

void Cluster::remove_later(std::string id) noexcept {
  constexpr size_t kMaxRemembered = 10000;
  const std::scoped_lock lock(mutex_);
  if (unremoved_ids_.size() < kMaxRemembered) unremoved_ids_.push_back(std::move(id));
}

void Cluster::retry_removals() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const Deadline deadline(5s);
  try {
    for (; lock && !unremoved_ids_.empty(); unremoved_ids_.pop_back())
      remove_all_of(client, "pods", unremoved_ids_.back(), deadline);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The remaining pods are left for the next call, or for `sandhost gc`.
  }
}

}  // namespace sandhost::bundled::gke

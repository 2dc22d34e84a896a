#include <set>

#include "common/timestamp.hpp"
#include "gke/pods.hpp"

namespace sandhost::bundled::gke {

void Cluster::note_leftover(std::string id) noexcept {
  constexpr size_t kMostRemembered = 10000;
  const std::scoped_lock lock(mutex_);
  if (leftovers_.size() < kMostRemembered) leftovers_.push_back(std::move(id));
}

void Cluster::remove_leftovers() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const Deadline briefly(5s);
  try {
    for (; lock && !leftovers_.empty(); leftovers_.pop_back())
      remove_all_of(api, "pods", leftovers_.back(), briefly);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): next time, or `sandhost gc`
  }
}

void collect_garbage(Api& api, bool with_jobs, plugin::Sweep& sweep, const Deadline& deadline) {
  const auto list = [&](const std::string& resource, const std::string& kind) {
    return api.list_labelled(resource + "s", {kKindLabel, kind}, deadline);
  };
  const auto remove = [&](const std::string& resource, const Json& object) {
    const Identity identity = Identity::of(object);
    if (sweep.dry_run() || api.remove(resource + "s", identity, 0, deadline))
      sweep.removed(resource + " " + identity.name);
  };
  // Listed first, so that one which is made meanwhile is not taken for unused.
  const Listing guests = list("configmap", "guest");
  std::set<std::string> mounted;
  for (const std::string resource : {"job", "configmap", "pod"}) {
    if (resource == "job" && !with_jobs) continue;
    const Listing found = list(resource, "sandbox");
    for (const Json& object : found.items) {
      const std::chrono::seconds age(
          found.time - parse_timestamp(text_at(object, "metadata/creationTimestamp")));
      if (is_abandoned(at(object, "metadata/labels"), text_at(object, "status/phase") == "Running",
                       age)) {
        remove(resource, object);
        continue;
      }
      for (const Json& volume : at(object, "spec/volumes"))
        mounted.insert(text_at(volume, "configMap/name"));
    }
  }
  for (const Json& guest : guests.items) {
    if (!mounted.contains(text_at(guest, "metadata/name"))) remove("configmap", guest);
  }
}

}  // namespace sandhost::bundled::gke

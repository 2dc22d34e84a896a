#include <set>

#include "common/encodings.hpp"
#include "gke/cluster.hpp"

namespace sandhost::bundled::gke {

void Cluster::note_leftover(std::string pod) noexcept {
  constexpr size_t kMostRemembered = 10000;
  const std::scoped_lock lock(mutex_);
  if (leftovers_.size() < kMostRemembered) leftovers_.push_back(std::move(pod));
}

void Cluster::remove_leftovers() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const Patience briefly(5s);
  try {
    for (; lock && !leftovers_.empty(); leftovers_.pop_back())
      api.remove("pods/" + leftovers_.back(), 0, briefly);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): next time, or `sandhost gc`
  }
}

void collect_garbage(Api& api, bool with_jobs, plugin::Sweep& sweep, const Patience& patience) {
  const auto list = [&](const std::string& resource, const std::string& kind) {
    return api.list(resource + "s?labelSelector=" + escaped(kKindLabel + ("=" + kind)), patience);
  };
  const auto remove = [&](const std::string& resource, const Json& object) {
    const std::string name = text_at(object, "metadata/name");
    if (!sweep.dry_run()) api.remove(resource + "s/" + name, 0, patience);
    sweep.removed(resource + " " + name);
  };
  // Listed first, so that one which is made meanwhile is not taken for unused.
  const Listing guests = list("configmap", "guest");
  std::set<std::string> mounted;
  for (const std::string resource : {"job", "configmap", "pod"}) {
    if (resource == "job" && !with_jobs) continue;
    const Listing found = list(resource, "sandbox");
    for (const Json& object : found.items) {
      const std::chrono::seconds age(found.time -
                                     parse_time(text_at(object, "metadata/creationTimestamp")));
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

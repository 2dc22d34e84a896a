#include "gke/garbage.hpp"

#include <chrono>
#include <set>
#include <string>

#include "common/json.hpp"
#include "common/ownership.hpp"
#include "common/timestamp.hpp"

namespace sandhost::bundled::gke {

void collect_garbage(KubeClient& client, bool with_jobs, plugin::Sweep& sweep,
                     const Deadline& deadline) {
  const auto list = [&](const std::string& resource, const std::string& kind) {
    return client.list_labelled(resource + "s", {kKindLabel, kind}, deadline);
  };
  const auto remove = [&](const std::string& resource, const Json& object) {
    const ObjectRef ref = ObjectRef::of(object);
    if (sweep.dry_run() || client.remove(resource + "s", ref, 0, deadline))
      sweep.removed(resource + " " + ref.name);
  };
  // The guests are listed before the pods, so that a guest created meanwhile never looks unused.
  const ObjectList guests = list("configmap", "guest");
  std::set<std::string> mounted;
  for (const std::string resource : {"job", "configmap", "pod"}) {
    if (resource == "job" && !with_jobs) continue;
    const ObjectList found = list(resource, "sandbox");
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

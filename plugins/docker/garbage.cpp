// Each object is judged by its own labels, and the engine's filters only shorten the lists. Podman
// joins a volume's filters with OR, and a proxy may drop them.
#include "docker/garbage.hpp"

#include <algorithm>
#include <chrono>
#include <string>

#include "common/json.hpp"
#include "common/timestamp.hpp"
#include "docker/guest_volume.hpp"
#include "docker/podman_volume.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::docker {
namespace {

std::string kind_filter(const std::string& kind) {
  return filters({{"label", Json::array({kKindLabel + ("=" + kind)})}});
}

// `docker commit` copies a sandbox's labels to the image, and from there they pass to every
// container that the user makes of it.
bool has_labels_of_its_image(EngineClient& client, const Json& container,
                             const Deadline& deadline) {
  const std::string id = text_at(container, "ImageID");
  if (id.empty()) return false;
  const EngineReply image =
      client.call({"GET", "/images/" + text::percent_encode(id, "-._~:") + "/json"}, deadline);
  if (image.status == 404) return false;
  return is_same_sandbox(labels_in(at(image.require("describe an image"), "Config/Labels")),
                         labels_in(at(container, "Labels")));
}

void collect_containers(EngineClient& client, plugin::Sweep& sweep, const Deadline& deadline) {
  const EngineReply listed =
      client.call({"GET", "/containers/json?all=1&" + kind_filter("sandbox")}, deadline);
  for (const Json& each : listed.require("list containers")) {
    std::string name = text_at(each, "Names/0");
    // After a crash, Docker 20.10 may list a nameless container that it has already removed.
    if (name.empty()) continue;
    const std::chrono::seconds age(listed.time - each.value("Created", listed.time));
    if (!is_abandoned(labels_in(at(each, "Labels")), text_at(each, "State") == "running", age) ||
        has_labels_of_its_image(client, each, deadline)) {
      continue;
    }
    if (!sweep.dry_run()) client.remove_container(text_at(each, "Id"), deadline);
    sweep.removed("container " + name.erase(0, 1));
  }
}

bool is_volume_in_use(EngineClient& client, const std::string& name, const Deadline& deadline) {
  const EngineReply listed = client.call(
      {"GET", "/containers/json?all=1&" + filters({{"volume", Json::array({name})}})}, deadline);
  return std::ranges::any_of(listed.require("list containers"), [&](const Json& container) {
    return std::ranges::any_of(at(container, "Mounts"),
                               [&](const Json& mount) { return text_at(mount, "Name") == name; });
  });
}

void collect_volumes(EngineClient& client, plugin::Sweep& sweep, const Deadline& deadline) {
  const EngineReply listed = client.call({"GET", "/volumes?" + kind_filter("guest")}, deadline);
  for (const Json& each : at(listed.require("list volumes"), "Volumes")) {
    const std::string name = text_at(each, "Name");
    if (!is_guest_volume(each) || is_volume_in_use(client, name, deadline)) continue;
    const auto lock = try_lock_volume(client, name);
    if (!lock) continue;
    // The engine refuses if the volume has come into use meanwhile.
    if (sweep.dry_run() ||
        client.call({"DELETE", "/volumes/" + text::percent_encode(name)}, deadline).ok())
      sweep.removed("volume " + name);
  }
}

// A sandbox's volumes go with its container, unless someone removes that without them.
void collect_disk_volumes(EngineClient& client, plugin::Sweep& sweep, const Deadline& deadline) {
  const EngineReply listed = client.call({"GET", "/volumes?" + kind_filter("sandbox")}, deadline);
  for (const Json& each : at(listed.require("list volumes"), "Volumes")) {
    const std::string name = text_at(each, "Name");
    const int64_t made = parse_timestamp(text_at(each, "CreatedAt"));
    const std::chrono::seconds age(made ? listed.time - made : 0);
    if (!is_abandoned(labels_in(at(each, "Labels")), false, age) ||
        is_volume_in_use(client, name, deadline)) {
      continue;
    }
    if (sweep.dry_run() ||
        client.call({"DELETE", "/volumes/" + text::percent_encode(name)}, deadline).ok())
      sweep.removed("volume " + name);
  }
}

}  // namespace

void collect_garbage(EngineClient& client, plugin::Sweep& sweep, const Deadline& deadline) {
  collect_containers(client, sweep, deadline);
  collect_volumes(client, sweep, deadline);
  collect_disk_volumes(client, sweep, deadline);
}

}  // namespace sandhost::bundled::docker

#include "docker/podman_volume.hpp"

#include <map>

#include "docker/guest_volume.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr auto kVolumeLockInterval = 5ms;

// Backends that use one engine share a volume, so the locks belong to the process.
std::shared_mutex& volume_mutex(const EngineClient& client, const std::string& name) {
  static std::mutex table_mutex;
  static std::map<std::string, std::shared_mutex> table;
  const std::scoped_lock lock(table_mutex);
  return table[client.address().url + " " + name];
}

}  // namespace

PodmanVolume::Hold PodmanVolume::prepare(EngineClient& client, const std::string& name,
                                         const Deadline& deadline) {
  remove_if_damaged(client, name, deadline);
  Hold hold(volume_mutex(client, name), std::defer_lock);
  while (!hold.try_lock()) deadline.sleep(kVolumeLockInterval);
  const Json volume{{"Name", name}, {"Labels", guest_volume_labels()}};
  const EngineReply made = client.call({"POST", "/volumes/create", volume.dump()}, deadline);
  // Podman fails the slower of two callers that make the same volume.
  if (!made.ok() && !client.call({"GET", "/volumes/" + name}, deadline).ok())
    made.require("make the volume " + name);
  return hold;
}

void PodmanVolume::remove_if_damaged(EngineClient& client, const std::string& name,
                                     const Deadline& deadline) {
  for (; is_damaged_; deadline.sleep(kVolumeLockInterval)) {
    const auto lock = try_lock_volume(client, name);
    if (!lock || !is_damaged_.exchange(false)) continue;
    // The engine refuses if another host's container has the volume. That host then replaces it.
    if (is_guest_volume(client.call({"GET", "/volumes/" + name}, deadline).body))
      client.call({"DELETE", "/volumes/" + name}, deadline);
  }
}

std::unique_lock<std::shared_mutex> try_lock_volume(const EngineClient& client,
                                                    const std::string& name) {
  return {volume_mutex(client, name), std::try_to_lock};
}

}  // namespace sandhost::bundled::docker

// Keeps the guest's volume sound on Podman, which does not order its removal against its use.
//
// If the volume is removed just before a container is created, Podman makes it again without the
// labels that `gc` needs. If it is removed just as it is made again, the new volume loses its
// folder and never works. Within one process a lock prevents both.
#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Thread-safe.
class PodmanVolume {
 public:
  using Hold = std::shared_lock<std::shared_mutex>;

  // Makes the volume `name` unless it exists. Nothing in this process removes it while the result
  // is held, which must be until a container mounts it. Throws Error.
  Hold prepare(EngineClient& client, const std::string& name, const Deadline& deadline);
  // Makes the next prepare() replace the volume, once each Hold has been released.
  void mark_damaged() { is_damaged_ = true; }

 private:
  void remove_if_damaged(EngineClient& client, const std::string& name, const Deadline& deadline);

  std::atomic<bool> is_damaged_ = false;
};

// Returns the lock for removing the volume `name`. It is not owned if the volume is about to be
// used.
std::unique_lock<std::shared_mutex> try_lock_volume(const EngineClient& client,
                                                    const std::string& name);

}  // namespace sandhost::bundled::docker

// Removes this host's containers, and tries again if the engine was down.
#pragma once

#include <string>

#include "common/failed_removals.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Identifies a container that this host has asked the engine to create.
struct ContainerRef {
  std::string name;
  Labels labels;
  // The engine's id for the container. It is empty if the engine's response was lost.
  std::string id{};
};

// Thread-safe.
class ContainerRemover {
 public:
  // Removes `container` if it exists and is ours. On failure, keeps it for retry() and throws.
  void remove(EngineClient& client, const ContainerRef& container, const Deadline& deadline);
  // Tries again to remove the containers that were kept. Stops at the first failure, and does not
  // throw.
  void retry(EngineClient& client, const Deadline& deadline);

 private:
  FailedRemovals<ContainerRef> failed_;
};

}  // namespace sandhost::bundled::docker

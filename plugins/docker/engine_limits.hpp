// Finds out which limits an engine can put on a container's cgroup.
#pragma once

#include <string>

#include "common/json.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// These decide what is asked for. The guest still checks that each limit holds.
struct EngineLimits {
  bool memory = false;
  bool swap = false;
  bool cpus = false;
  bool processes = false;
  // Says why a limit is missing and how to get it, if that is known.
  std::string advice{};
};

// `info` is the engine's response to GET /info. Throws Error if the engine cannot be reached.
EngineLimits find_limits(EngineClient& client, const Json& info, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

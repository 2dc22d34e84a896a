// Attaches to the standard streams of a process in a container. After an HTTP upgrade, the engine
// takes raw input, and sends output in frames that each have an 8-byte header.
#pragma once

#include <string>

#include "common/net/relay.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Attaches to `container`, which need not have started, and relays its streams on `loop`. Throws
// Error.
RelayedStream attach(const EngineClient& client, const std::string& container, RelayLoop& loop,
                     const Deadline& deadline);

// Starts the exec instance `id`, and relays its streams in the same way.
RelayedStream start_exec(const EngineClient& client, const std::string& id, RelayLoop& loop,
                         const Deadline& deadline);

}  // namespace sandhost::bundled::docker

// Kubernetes's exec protocol: a WebSocket on which the first byte of each message names a channel.
#pragma once

#include "common/net/http.hpp"
#include "common/net/relay.hpp"

namespace sandhost::bundled::gke {

// Opens a WebSocket with the target and headers of `request`, and relays the command's streams on
// `loop`. Throws ApiError if the server declines the upgrade, and Error on other failures.
RelayedStream open_exec_stream(const HttpRoute& route, const HttpRequest& request, RelayLoop& loop,
                               const Deadline& deadline);

}  // namespace sandhost::bundled::gke

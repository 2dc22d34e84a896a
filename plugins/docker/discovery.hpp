// Reads the docker CLI's settings: where the engine is, and the user's registry credentials.
#pragma once

#include "common/json.hpp"
#include "common/net/socket.hpp"

namespace sandhost::bundled::docker {

struct Whereabouts {
  Address address;
  std::optional<Tls> tls;
};

// From the options `host` or `context`, then as the CLI does, then the usual sockets.
Whereabouts find_engine(const Json& options);

// The value for X-Registry-Auth when `image` is pulled, or nothing.
std::string registry_credentials(const std::string& image, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

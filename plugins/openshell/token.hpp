// Supplies the bearer token for calls to a gateway, and renews an OIDC login that has expired.
#pragma once

#include <string>

#include "common/deadline.hpp"
#include "openshell/discovery.hpp"

namespace sandhost::bundled::openshell {

// Returns the token, or an empty string if the gateway needs none. A renewed login is written back
// to its file, for other processes to use. Any thread may call this. Throws Error.
std::string bearer_token(const GatewayConfig& config, const Deadline& deadline);

// Throws Error if a token sent to `address` would cross the network unencrypted.
void require_private(const HttpAddress& address);

}  // namespace sandhost::bundled::openshell

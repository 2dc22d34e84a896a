// Finds the gateway and its credentials, as OpenShell's own command line does.
#pragma once

#include <string>

#include "common/json.hpp"
#include "common/net/route.hpp"

namespace sandhost::bundled::openshell {

// How to reach a gateway, and as whom.
struct GatewayConfig {
  HttpRoute route;
  // At most one of these paths is set. The first file holds a bare bearer token, and the second
  // holds the OIDC login that OpenShell's command line saved.
  std::string token_file;
  std::string login_file;
  // The OIDC scopes that the login was made with.
  std::string scopes;
  std::string workspace;
};

// Looks in the options, then in the environment, and then for the active gateway. Throws Error.
GatewayConfig find_gateway(const Json& options);

}  // namespace sandhost::bundled::openshell

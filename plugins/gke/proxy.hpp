// Chooses the proxy on the way to the API server, as kubectl does.
#pragma once

#include <optional>
#include <string>

#include "common/net/route.hpp"

namespace sandhost::bundled::gke {

// Returns the proxy that `proxy_url`, the kubeconfig's setting, names. If that is empty, returns
// the one that $HTTPS_PROXY, $HTTP_PROXY and $NO_PROXY give for `server`, if any. Throws Error.
std::optional<ProxyServer> find_proxy(const HttpAddress& server, const std::string& proxy_url);

}  // namespace sandhost::bundled::gke

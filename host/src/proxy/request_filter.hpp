// Decides on one HTTP request from a sandbox, and rewrites it for its server. Nothing here does any
// I/O, so the fuzzer can drive it directly.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/strings.hpp"
#include "policy/credential.hpp"
#include "policy/policy.hpp"
#include "policy/target.hpp"
#include "proxy/http_message.hpp"
#include "proxy/scrubber.hpp"

namespace sandhost::detail {

// A server, and whether it is reached over TLS.
struct HttpOrigin {
  Destination destination;
  bool is_secure = false;
};

// What the proxy has decided about a request. It must not outlive the policy.
struct FilteredRequest {
  Verdict verdict;
  // The server that the request is for.
  HttpOrigin origin;
  Grant grant;
  // The request's path. The query is left out, because it may hold secrets and the path is logged.
  std::string path;
  // Holds the secrets to hide in the response.
  Scrubber scrubber;
};

// Checks `request` against the policy, and rewrites its target to the form that was checked.
// `binaries` is as in Policy::grant. `tunnel` is the server that the connection's CONNECT named, if
// it had one. Throws BadTarget if the request names no server, or not the tunnel's.
FilteredRequest filter_request(const Policy& policy, const std::vector<Credential>& credentials,
                               const Strings& binaries, const std::optional<HttpOrigin>& tunnel,
                               HttpHead& request);

// Replaces each placeholder in the header fields and the query of an allowed request with its
// secret, and fills the scrubber. Denies the request instead if it has a placeholder whose secret
// may not go there. `secrets` has an element for each of `credentials`, which is used only if that
// credential is for the request's server.
void apply_credentials(const std::vector<Credential>& credentials, const Strings& secrets,
                       HttpHead& request, FilteredRequest& filtered);

}  // namespace sandhost::detail

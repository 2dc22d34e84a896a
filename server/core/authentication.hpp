// Decides which client a call comes from, whatever protocol carried it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/settings.hpp"

namespace sandhost::server {

// What a caller presented. The views belong to the call.
struct CallCredentials {
  // The value of the Authorization header. If there is one, the certificate is ignored.
  std::optional<std::string_view> authorization;
  // The names in the client's certificate, which the transport must already have verified.
  std::vector<std::string_view> certificate_names;
};

// Returns the client that `credentials` prove the caller to be, and never null. A caller with no
// credentials on a Unix socket is the owner. Throws Error(unauthenticated) for anyone else.
ClientIdentityPtr authenticate(const CallCredentials& credentials, const ServerSettings& settings);

}  // namespace sandhost::server

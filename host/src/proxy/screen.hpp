// Decides on one request from a sandbox, and rewrites it for its server. It does no I/O.
#pragma once

#include "policy/policy.hpp"
#include "proxy/credentials.hpp"

namespace sandhost::detail {

// Where a CONNECT led.
struct Tunnel {
  Destination destination;
  bool is_secure = false;
};

struct Screened {
  Verdict verdict;
  Tunnel route;
  Grant grant;
  // Without the query, which may hold secrets.
  std::string path;
  Scrubber scrubber;
};

// Throws BadTarget if it names no server, and std::runtime_error if a secret cannot be read.
Screened screen(const Policy& policy, const std::vector<Credential>& credentials,
                const Strings& binaries, const std::optional<Tunnel>& tunnel, Head& request);

}  // namespace sandhost::detail

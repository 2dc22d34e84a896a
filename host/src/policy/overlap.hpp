// Finds endpoints of a policy that overlap and contradict each other.
#pragma once

#include <string>
#include <string_view>

#include "document/document.hpp"
#include "policy/policy.hpp"

namespace sandhost::detail {

// An endpoint together with the node that it was read from, which has the keys that only a gateway
// enforces.
struct WrittenEndpoint {
  const Endpoint& endpoint;
  const Node& node;
};

// Returns why two endpoints cannot be in one policy, or an empty string if they can. When two
// endpoints match one request, a gateway takes its settings from only one of them, so their
// settings must agree.
std::string find_conflict(const WrittenEndpoint& earlier, const WrittenEndpoint& later);

// Returns whether some host name matches both patterns, which must be in lower case.
bool hosts_overlap(std::string_view left, std::string_view right);

}  // namespace sandhost::detail

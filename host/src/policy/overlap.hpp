// Finds endpoints of a policy that overlap and contradict each other.
#pragma once

#include <string>

#include "policy/policy.hpp"

namespace sandhost::detail {

// Returns why two endpoints cannot be in one policy, or an empty string if they can. When two
// endpoints match one request, a gateway takes its settings from only one of them, so their
// settings must agree.
std::string find_conflict(const Endpoint& earlier, const Endpoint& later);

}  // namespace sandhost::detail

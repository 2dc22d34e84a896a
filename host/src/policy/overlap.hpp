#pragma once

#include "policy/policy.hpp"

namespace sandhost::detail {

// Why two endpoints cannot be in one policy, or nothing. Where both can apply to one request, a
// gateway takes its settings from only one of them, so they must agree.
std::string find_conflict(const Endpoint& earlier, const Endpoint& later);

}  // namespace sandhost::detail

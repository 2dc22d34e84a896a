// Checks a policy's `network_middlewares`, which only a gateway runs.
#pragma once

#include <vector>

#include "document/document.hpp"
#include "policy/policy.hpp"

namespace sandhost::detail {

// Throws a BadConfig Error if a gateway would refuse the section beside these endpoints. Whether a
// middleware is registered is for the gateway to say.
void check_middlewares(const Node& section, const std::vector<Endpoint>& endpoints);

}  // namespace sandhost::detail

// Checks the parts of an endpoint that only a gateway enforces. An older gateway finds most of
// these faults only inside a running sandbox, which it then leaves with no network.
#pragma once

#include "document/document.hpp"

namespace sandhost::detail {

// Throws a BadConfig Error if a gateway would refuse the endpoint for its protocol, its options or
// the keys of its rules. The node must have passed the policy's schema.
void check_gateway_endpoint(const Node& endpoint);

// Returns whether an endpoint has any rule or setting for GraphQL operations.
bool has_graphql_policy(const Node& endpoint);

}  // namespace sandhost::detail

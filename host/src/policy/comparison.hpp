// Compares a policy with another, or with a credential. A null policy allows no network, and
// restricts nothing else.
#pragma once

#include "policy/credential.hpp"
#include "policy/policy.hpp"

namespace sandhost::detail {

// Returns true only if `policy` plainly allows nothing that `other` forbids: the other has each of
// its network entries, and it repeats each of the other's restrictions.
bool is_no_wider(const Policy* policy, const Policy* other);

// Returns whether `policy` allows some request in which the proxy could put the secret.
bool lets_out(const Policy* policy, const Credential& credential);

}  // namespace sandhost::detail

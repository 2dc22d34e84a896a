// The classes of address that a sandbox may and may not reach.
#pragma once

#include <cstdint>

#include "text/ip_address.hpp"

namespace sandhost::detail {

// Says what a policy must do to let a sandbox reach an address.
enum class AddressClass : uint8_t {
  global,     // Any endpoint whose host matches may reach the address.
  internal,   // The endpoint must name its host exactly, or list the address in `allowed_ips`.
  forbidden,  // No policy may reach a loopback, link-local, multicast or cloud metadata address.
};

// Returns the class of `address`. A NAT64 or 6to4 address has the class of the IPv4 address in it.
AddressClass classify(const IpAddress& address);

// Returns whether `address` is loopback, link-local or unspecified. Of the forbidden addresses, a
// gateway that enforces the policy itself blocks only these.
bool is_blocked_everywhere(const IpAddress& address);

}  // namespace sandhost::detail

// IP addresses and ranges, and the classes of address that a sandbox may and may not reach.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sandhost::detail {

// An IPv4 or IPv6 address.
struct IpAddress {
  // Returns the address that `text` spells, without brackets or a scope, or nothing.
  static std::optional<IpAddress> parse(const std::string& text);
  bool is_v4() const;
  // Returns the address in its canonical form. An IPv4 address is written as a.b.c.d.
  std::string text() const;
  bool operator==(const IpAddress&) const = default;

  // An IPv4 address is held as ::ffff:a.b.c.d, so that both of its spellings compare equal.
  std::array<uint8_t, 16> bytes{};
};

// A range of addresses that share a prefix.
struct IpNetwork {
  // Parses "ADDRESS/LENGTH", or a single address. Returns nothing if `text` is neither.
  static std::optional<IpNetwork> parse(const std::string& text);
  bool contains(const IpAddress& address) const;
  bool operator==(const IpNetwork&) const = default;

  IpAddress prefix;
  // The prefix's length within all 128 bits, so an IPv4 /8 has 104 here.
  unsigned bits = 0;
};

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

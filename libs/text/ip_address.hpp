// IP addresses and ranges as values, so that two spellings of one address are equal.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace sandhost {

// An IPv4 or IPv6 address.
struct IpAddress {
  // Returns the address that `text` spells, without brackets or a scope, or nothing.
  static std::optional<IpAddress> parse(const std::string& text);
  bool is_v4() const;
  // Returns the IPv4 address that the four bytes at `offset` hold.
  IpAddress v4_at(size_t offset) const;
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

}  // namespace sandhost

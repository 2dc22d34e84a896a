// IP addresses, and which of them a sandbox may reach.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sandhost::detail {

struct IpAddress {
  static std::optional<IpAddress> parse(const std::string& text);
  bool is_v4() const;
  std::string text() const;
  bool operator==(const IpAddress&) const = default;

  // IPv4 is held as ::ffff:a.b.c.d.
  std::array<uint8_t, 16> bytes{};
};

struct Network {
  // An address, or one with a prefix length.
  static std::optional<Network> parse(const std::string& text);
  bool contains(const IpAddress& address) const;
  bool operator==(const Network&) const = default;

  IpAddress first;
  unsigned bits = 0;
};

enum class Reach : uint8_t { open, only_if_named, never };

Reach reach_of(const IpAddress& address);

}  // namespace sandhost::detail

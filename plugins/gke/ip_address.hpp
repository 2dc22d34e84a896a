// IP addresses as values, so that two spellings of one address are equal.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sandhost::bundled::gke {

class IpAddress {
 public:
  // Parses an IPv4 address, or an IPv6 address without brackets. Returns nothing for other text.
  static std::optional<IpAddress> parse(const std::string& text);

  // Returns whether `range`, such as "10.0.0.0/8", is valid and holds this address.
  bool is_in(const std::string& range) const;
  bool operator==(const IpAddress&) const = default;

 private:
  bool is_ipv4() const;

  // An IPv4 address is kept in its IPv6 form, ::ffff:A.B.C.D.
  std::array<uint8_t, 16> bytes_{};
};

}  // namespace sandhost::bundled::gke

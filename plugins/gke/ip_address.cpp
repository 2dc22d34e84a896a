#include "gke/ip_address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstddef>

#include "posix/strings.hpp"

namespace sandhost::bundled::gke {

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  const std::string as_ipv6 = contains(text, ":") ? text : "::ffff:" + text;
  IpAddress address;
  if (!contains(text, ":") && !contains(text, ".")) return std::nullopt;
  if (::inet_pton(AF_INET6, as_ipv6.c_str(), address.bytes_.data()) != 1) return std::nullopt;
  return address;
}

bool IpAddress::is_ipv4() const {
  constexpr std::array<uint8_t, 12> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
  return std::equal(kPrefix.begin(), kPrefix.end(), bytes_.begin());
}

bool IpAddress::is_in(const std::string& range) const {
  const size_t slash = range.find('/');
  const auto start = parse(range.substr(0, slash));
  if (slash == std::string::npos || !start || start->is_ipv4() != is_ipv4()) return false;
  uint8_t length = 0;
  const char* end = range.data() + range.size();
  const auto parsed = std::from_chars(range.data() + slash + 1, end, length);
  const size_t bits = length + (contains(range, ":") ? 0U : 96U);
  if (parsed.ec != std::errc() || parsed.ptr != end || bits > 128) return false;
  for (size_t bit = 0; bit < bits; ++bit) {
    if ((bytes_.at(bit / 8) ^ start->bytes_.at(bit / 8)) & (0x80 >> (bit % 8))) return false;
  }
  return true;
}

}  // namespace sandhost::bundled::gke

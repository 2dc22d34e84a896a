#include "policy/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

namespace sandhost::detail {
namespace {

constexpr size_t kV4Offset = 12;

bool is_in(const IpAddress& address, std::initializer_list<const char*> networks) {
  return std::ranges::any_of(
      networks, [&](const char* each) { return IpNetwork::parse(each)->contains(address); });
}

// Returns the IPv4 address that is held in the four bytes at `offset`.
IpAddress v4_at(const IpAddress& address, size_t offset) {
  IpAddress inner{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}};
  std::copy_n(address.bytes.begin() + offset, 4, inner.bytes.begin() + kV4Offset);
  return inner;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address;
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (::inet_pton(AF_INET, text.c_str(), address.bytes.data()) == 1) return v4_at(address, 0);
  if (::inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

bool IpAddress::is_v4() const {
  return bytes == v4_at(*this, kV4Offset).bytes;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(is_v4() ? AF_INET : AF_INET6, bytes.data() + (is_v4() ? kV4Offset : 0), text.data(),
              text.size());
  return text.data();
}

std::optional<IpNetwork> IpNetwork::parse(const std::string& text) {
  const size_t slash = text.find('/');
  const auto address = IpAddress::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  if (slash == std::string::npos) return IpNetwork{*address, 128};
  const unsigned implied = text.find(':') == std::string::npos ? 96 : 0;
  uint8_t bits = 0;
  const auto read = std::from_chars(text.data() + slash + 1, text.data() + text.size(), bits);
  if (read.ec != std::errc() || read.ptr != text.data() + text.size() || bits + implied > 128)
    return std::nullopt;
  return IpNetwork{*address, bits + implied};
}

bool IpNetwork::contains(const IpAddress& address) const {
  for (unsigned bit = 0; bit < bits; ++bit) {
    if ((prefix.bytes.at(bit / 8) ^ address.bytes.at(bit / 8)) & (0x80 >> (bit % 8))) return false;
  }
  return true;
}

AddressClass classify(const IpAddress& address) {
  // A NAT64 translator or a 6to4 tunnel would deliver to the IPv4 address inside the IPv6 one.
  if (is_in(address, {"64:ff9b::/96"})) return classify(v4_at(address, kV4Offset));
  if (is_in(address, {"2002::/16"})) return classify(v4_at(address, 2));
  if (is_in(address, {"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4",
                      "255.255.255.255", "::/96", "fe80::/10", "ff00::/8"}))
    return AddressClass::forbidden;
  // Alibaba, Azure, Oracle, AWS and Google have metadata services outside the link-local ranges.
  if (is_in(address,
            {"100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254"}))
    return AddressClass::forbidden;
  if (is_in(address, {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10",
                      "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "fc00::/7", "fec0::/10",
                      "64:ff9b:1::/48", "2001::/32"}))
    return AddressClass::internal;
  return AddressClass::global;
}

bool is_blocked_everywhere(const IpAddress& address) {
  return is_in(address, {"0.0.0.0", "127.0.0.0/8", "169.254.0.0/16", "::/127", "fe80::/10"});
}

}  // namespace sandhost::detail

#include "policy/address.hpp"

#include <algorithm>
#include <initializer_list>

namespace sandhost::detail {
namespace {

bool is_in(const IpAddress& address, std::initializer_list<const char*> networks) {
  return std::ranges::any_of(
      networks, [&](const char* each) { return IpNetwork::parse(each)->contains(address); });
}

}  // namespace

AddressClass classify(const IpAddress& address) {
  // A NAT64 translator or a 6to4 tunnel would deliver to the IPv4 address inside the IPv6 one.
  if (is_in(address, {"64:ff9b::/96"})) return classify(address.v4_at(12));
  if (is_in(address, {"2002::/16"})) return classify(address.v4_at(2));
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

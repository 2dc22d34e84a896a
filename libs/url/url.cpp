#include "url/url.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <boost/url/authority_view.hpp>
#include <boost/url/grammar/ci_string.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/url_view.hpp>

#include <charconv>

namespace sandhost::url {
namespace {

// Boost.URL accepts a port of any length, as the RFC does, so the range is checked here.
std::optional<uint16_t> parse_port(std::string_view digits) {
  uint16_t port = 0;
  if (std::from_chars(digits.begin(), digits.end(), port).ec != std::errc()) return std::nullopt;
  return port;
}

// Removes the zone from an address such as [fe80::1%eth0], which Boost.URL refuses, and returns it.
std::string take_ipv6_zone(std::string& authority) {
  const size_t start = authority.find('%');
  const size_t end = authority.find(']', start);
  if (end == std::string::npos) return "";
  std::string zone = authority.substr(start, end - start);
  authority.erase(start, zone.size());
  return zone;
}

// Boost.URL 1.81 ends a host such as 10.0.0.1.example after its IPv4 address. A letter in front of
// a host that begins with a digit makes it read the whole name. Returns how many letters were
// added.
size_t prefix_numeric_host(std::string& text, size_t host_start) {
  if (host_start >= text.size() || text[host_start] < '0' || text[host_start] > '9') return 0;
  text.insert(host_start, 1, 'x');
  return 1;
}

}  // namespace

std::optional<HostPort> HostPort::parse(std::string_view text) {
  std::string authority(text);
  const std::string zone = take_ipv6_zone(authority);
  const size_t added = prefix_numeric_host(authority, 0);
  const auto parsed = boost::urls::parse_authority(authority);
  if (!parsed || parsed->has_userinfo()) return std::nullopt;
  const auto port = parse_port(parsed->port());
  if (!port) return std::nullopt;
  return HostPort{std::string(parsed->encoded_host_address()).substr(added) + zone, *port};
}

std::string HostPort::text() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

bool HostPort::is_loopback() const {
  in_addr v4{};
  in6_addr v6{};
  return host == "localhost" ||
         (::inet_pton(AF_INET, host.c_str(), &v4) == 1 && ntohl(v4.s_addr) >> 24 == 127) ||
         (::inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

std::optional<ServerUrl> ServerUrl::parse(std::string_view text, uint16_t default_port) {
  const size_t divider = text.find("://");
  if (divider == std::string_view::npos) return std::nullopt;
  std::string whole(text);
  const size_t at_sign = text.substr(0, text.find_first_of("/?#", divider + 3)).rfind('@');
  const size_t added =
      prefix_numeric_host(whole, at_sign == std::string_view::npos ? divider + 3 : at_sign + 1);
  const auto parsed = boost::urls::parse_uri(whole);
  if (!parsed || parsed->encoded_host().empty()) return std::nullopt;
  // Boost.URL 1.81 takes the letters of a port such as 80x for the start of the path.
  if (!parsed->encoded_path().empty() && !parsed->is_path_absolute()) return std::nullopt;
  const auto port = parsed->port().empty() ? default_port : parse_port(parsed->port());
  if (!port) return std::nullopt;
  ServerUrl url{.scheme = std::string(parsed->scheme()),
                .has_userinfo = parsed->has_userinfo(),
                .server = {std::string(parsed->encoded_host_address()).substr(added), *port},
                .target = std::string(parsed->encoded_target())};
  for (char& c : url.scheme) c = boost::urls::grammar::to_lower(c);
  return url;
}

}  // namespace sandhost::url

// Parses the URLs and HOST:PORT pairs that an operator configures. URLs that come from a sandbox go
// through the policy's stricter parser instead.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandhost::url {

// A host's name or IP address, and a TCP port.
struct HostPort {
  // Parses HOST:PORT, [IPV6]:PORT or :PORT, whose host is empty. Returns nothing for other text.
  static std::optional<HostPort> parse(std::string_view text);

  // Returns HOST:PORT, with an IPv6 address in brackets.
  std::string text() const;
  // Returns whether the host is `localhost` or a loopback address. No name is looked up.
  bool is_loopback() const;
  bool operator==(const HostPort&) const = default;

  // An IPv6 address has no brackets here.
  std::string host;
  uint16_t port = 0;
};

// An absolute URL that names a server.
struct ServerUrl {
  // Parses SCHEME://[USER@]HOST[:PORT][/PATH][?QUERY], and uses `default_port` if there is no port.
  // Returns nothing for other text.
  static std::optional<ServerUrl> parse(std::string_view text, uint16_t default_port);

  // The scheme is in lower case.
  std::string scheme;
  // True if the URL has a user or a password. Neither is kept.
  bool has_userinfo = false;
  HostPort server;
  // The path and the query, still percent-encoded. Empty if the URL has neither.
  std::string target;
};

}  // namespace sandhost::url

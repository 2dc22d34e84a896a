#pragma once

#include <cstdint>
#include <string>

namespace sandhost::server {

// A Unix socket, or a TCP host and port.
struct Address {
  // unix:PATH, a path with a slash, HOST:PORT or :PORT. `key` names it in errors. Throws Error.
  static Address parse(const std::string& text, const std::string& key);
  // In the user's runtime folder.
  static Address usual();

  bool is_socket() const { return !path.empty(); }
  bool is_loopback() const;
  // As gRPC takes it.
  std::string text() const;
  bool operator==(const Address&) const = default;

  std::string path;
  // Without brackets.
  std::string host;
  uint16_t port = 0;
};

}  // namespace sandhost::server

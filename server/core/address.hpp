// The addresses that the server listens on and advertises.
#pragma once

#include <string>

#include "url/url.hpp"

namespace sandhost::server {

// The path of a Unix socket, or a TCP host and port.
struct SocketAddress {
  // Parses unix:PATH, a path that contains a slash, HOST:PORT, or :PORT for every interface. Throws
  // an Error whose message begins with `key`, the name of the setting.
  static SocketAddress parse(const std::string& text, const std::string& key);
  // Returns the socket in the user's runtime folder, or else in their home folder. Throws Error if
  // that path is too long for a socket.
  static SocketAddress default_socket();

  bool is_unix() const { return !path.empty(); }
  // Returns unix:PATH or HOST:PORT, which are the forms that gRPC takes.
  std::string text() const;
  bool operator==(const SocketAddress&) const = default;

  // The absolute path of a Unix socket. It is empty for a TCP address.
  std::string path;
  url::HostPort tcp;
};

}  // namespace sandhost::server

// Describes how to reach an engine: its address, any proxy on the way, and the TLS set-up.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tls/client.hpp"
#include "url/url.hpp"

namespace sandhost::bundled {

// The User-Agent header of every request.
extern const char* const kUserAgent;

// Where a server listens: a Unix socket, or a TCP host and port.
struct HttpAddress {
  // Parses SCHEME://HOST[:PORT][/PATH] or unix://PATH. Throws Error(SANDHOST_MISCONFIGURED).
  static HttpAddress parse(const std::string& written, uint16_t default_port);
  // Parses the same forms, with 443 as the default port for https, and 80 for other schemes.
  static HttpAddress parse(const std::string& written);

  bool is_unix() const { return !socket_path.empty(); }
  // Returns the value for a request's Host header.
  std::string authority() const { return is_unix() ? "localhost" : server.text(); }

  // The address as it was written, for messages.
  std::string url;
  std::string scheme;
  std::string socket_path;
  url::HostPort server;
  // The URL's path without a final slash. It is put before the target of every request.
  std::string path_prefix;
};

// A client's TLS set-up. Copies share one OpenSSL context, and any thread may use them.
class TlsClient {
 public:
  // `server_name` is the name that the server must prove. If it is empty, the address's host is
  // used. Throws Error.
  explicit TlsClient(tls::ClientOptions options, std::string server_name = {});

  // Returns the context, which lives as long as any copy of this object.
  SSL_CTX* context() const { return context_.get(); }
  // Returns the name that the server at `address` must prove.
  const std::string& name_for(const HttpAddress& address) const {
    return server_name_.empty() ? address.server.host : server_name_;
  }

 private:
  std::shared_ptr<SSL_CTX> context_;
  std::string server_name_;
};

// A proxy that opens tunnels, by HTTP's CONNECT or by SOCKS5. It looks up the server's name itself.
struct ProxyServer {
  HttpAddress address;
  bool is_socks = false;
  // USER:PASSWORD, percent-encoded, or empty.
  std::string userinfo;
  // The variable that named the proxy, such as "$HTTPS_PROXY", or empty.
  std::string variable;
};

// Everything that is needed to open a connection to a server.
struct HttpRoute {
  // Throws the error for a server whose certificate fails verification. Requires `tls`.
  [[noreturn]] void throw_untrusted(const std::string& reason) const;
  // Throws the error for any other failed TLS handshake. `suffix` is empty, or ": REASON".
  [[noreturn]] void throw_handshake_failed(const std::string& suffix) const;

  // Returns the address that a connection is made to, which is the proxy's if there is one.
  const HttpAddress& first_hop() const { return proxy ? proxy->address : address; }
  // Returns text to add to an error about the proxy, if a variable chose it, or an empty string.
  std::string proxy_advice() const {
    if (!proxy || proxy->variable.empty()) return {};
    return "; the proxy is from " + proxy->variable + ", so to go without it add " +
           address.server.host + " to $NO_PROXY";
  }

  HttpAddress address;
  // The connection uses TLS if and only if this is set, whatever the address's scheme is.
  std::optional<TlsClient> tls;
  std::optional<ProxyServer> proxy;
};

}  // namespace sandhost::bundled

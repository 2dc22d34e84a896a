// The proxy's connection to the server that a sandbox asked for.
#pragma once

#include <memory>

#include "policy/policy.hpp"
#include "proxy/byte_stream.hpp"
#include "proxy/connection_io.hpp"
#include "proxy/proxy.hpp"
#include "proxy/request_filter.hpp"
#include "proxy/resolver.hpp"
#include "proxy/socket_stream.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Connects in two steps, so that the decision can be recorded between them. The second step uses
// the very addresses that the first one checked, so a name that changes cannot get round the
// policy. Use an Upstream only on the loop.
class Upstream {
 public:
  // All three arguments must outlive this object.
  Upstream(Proxy& proxy, Resolver& resolver, ConnectionIo& io)
      : proxy_(proxy), resolver_(resolver), io_(io) {}

  // Closes any earlier connection, looks up `origin`, and checks each of its addresses against
  // `grant`. Nothing is sent to the server. Throws std::runtime_error if the look-up fails.
  Task<Verdict> resolve(const HttpOrigin& origin, const Grant& grant);

  // Connects to the origin that `resolve` allowed, through the config's `egress.proxy` if that
  // applies. Throws std::runtime_error if the server cannot be reached.
  Task<> connect();

  // Returns whether `connect` has succeeded since the last `close` or `resolve`.
  bool is_connected() const { return server_.stream != nullptr; }

  // Returns whether a connection to `origin` is open and idle. A server that has closed it, or has
  // sent bytes that no request asked for, makes it unusable.
  bool is_reusable_for(const HttpOrigin& origin);

  // Closes the connection, if there is one.
  void close();

  // Returns the stream to the server, which is valid from `connect` until `close` or `resolve`.
  BufferedStream& server() { return server_; }

 private:
  Task<> dial(const Resolver::Resolution& next_hop, uint16_t port);
  Task<> open_proxy_tunnel();

  Proxy& proxy_;
  Resolver& resolver_;
  ConnectionIo& io_;
  HttpOrigin origin_;
  Resolver::Resolution checked_;
  std::unique_ptr<SocketStream> socket_;
  std::unique_ptr<ByteStream> tls_;
  BufferedStream server_;
};

}  // namespace sandhost::detail

// The plain HTTP port for Prometheus and for health probes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/address.hpp"

namespace sandhost::server {

// Answers GET requests on a thread of its own, from its construction until its destruction.
class MetricsServer {
 public:
  // An HTTP status and a plain-text body.
  struct Page {
    unsigned status;
    std::string text;
  };
  // Returns the page for a path, which has no query. It is called on this server's thread.
  using PageHandler = std::function<Page(std::string_view path)>;

  // Throws Error if it cannot listen on `address`, which must be a TCP address.
  MetricsServer(const SocketAddress& address, PageHandler handler);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  // Returns the address, with the port that the kernel chose if port 0 was asked for.
  const SocketAddress& address() const { return address_; }

 private:
  // Keeps Asio's and Beast's headers out of this one.
  class HttpAcceptor;

  SocketAddress address_;
  std::unique_ptr<HttpAcceptor> acceptor_;
};

}  // namespace sandhost::server

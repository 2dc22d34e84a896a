// The one way out of a sandbox. Connections come through the guest's stream.
#pragma once

#include "config/config.hpp"
#include "link/guest_link.hpp"
#include "proxy/attribution.hpp"
#include "proxy/tls.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

class Resolver;

// What the proxy has done for one sandbox.
struct SandboxEgress {
  std::shared_ptr<GuestLink> link;
  std::shared_ptr<void> tether;
  Attribution attribution;
  // The proxy makes it when it first serves the sandbox.
  std::shared_ptr<Resolver> resolver;
  unsigned connections = 0;
  bool is_accepting = false;
};

class Proxy {
 public:
  // It reads files, so make it off the loop. Throws std::runtime_error.
  Proxy(Runtime& host, const Config& settings);
  // Serves the sandbox until its link closes.
  void serve(const std::shared_ptr<SandboxEgress>& egress);
  // What code needs in order to use it.
  static Dictionary environment(const Config& config);

  Runtime& runtime;
  const Config& config;
  std::unique_ptr<Tls> tls;
};

// Waits for one connection, and sees it through.
Task<> serve_connection(Proxy& proxy, std::shared_ptr<SandboxEgress> egress);

}  // namespace sandhost::detail

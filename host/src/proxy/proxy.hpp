// The egress proxy, which is the only way out of a sandbox. A sandbox's connections reach the host
// as channels of its guest's stream, so the same policy holds on every backend.
#pragma once

#include <memory>
#include <string>

#include "config/config.hpp"
#include "link/guest_link.hpp"
#include "proxy/attribution.hpp"
#include "proxy/secret_reader.hpp"
#include "proxy/tls_provider.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

class Resolver;

// Holds what the sandboxes of one backend share: the config, the secrets and the TLS keys.
class Proxy {
 public:
  // Loads the TLS module, generates keys, and checks that every secret can be read. This blocks, so
  // it must not run on the loop. Neither the constructor nor the destructor touches `runtime`, so
  // both may run on a thread that outlives the host. `backend` must be part of `config`. Throws
  // std::runtime_error.
  Proxy(Runtime& runtime, std::shared_ptr<const Config> config, const BackendConfig& backend);

  // Returns the environment variables that make programs use the proxy and trust its certificates,
  // together with the credentials' placeholders.
  static Dictionary environment(const BackendConfig& backend);

  // Returns the certificate that a sandbox must trust for the proxy to read its HTTPS requests.
  std::string authority_pem() const { return tls_->authority_pem(); }

  // The proxy's connections use these accessors, on the loop.
  Runtime& runtime() const { return runtime_; }
  const Config& config() const { return *config_; }
  const BackendConfig& backend() const { return backend_; }
  const SecretReader& secrets() const { return secrets_; }
  TlsProvider& tls() const { return *tls_; }

 private:
  Runtime& runtime_;
  std::shared_ptr<const Config> config_;
  const BackendConfig& backend_;
  SecretReader secrets_;
  std::unique_ptr<TlsProvider> tls_;
};

// The proxy's state for one sandbox. The sandbox and its connections share it, on the loop.
struct SandboxEgress {
  std::shared_ptr<Proxy> proxy;
  std::shared_ptr<GuestLink> link;
  // The sandbox's user reports the start and the end of each job here.
  Attribution attribution;
  std::shared_ptr<Resolver> resolver;
  unsigned connection_count = 0;
  // Whether a coroutine is waiting for the sandbox's next connection.
  bool is_accepting = false;
};

// Serves the connections of the sandbox behind `link` in the background, until the link closes.
// `backend` is the name that the audit log shows. Call this on the loop.
std::shared_ptr<SandboxEgress> serve_sandbox(std::shared_ptr<Proxy> proxy,
                                             std::shared_ptr<GuestLink> link, std::string backend);

}  // namespace sandhost::detail

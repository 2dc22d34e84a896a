// Supplies a kubeconfig user's credentials to requests, and renews them before they expire.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "common/json.hpp"
#include "common/net/http.hpp"
#include "gke/kubeconfig.hpp"

namespace sandhost::bundled::gke {

// Keeps the token, the client certificate and the trusted authorities fresh. Thread-safe.
class KubeCredentials {
 public:
  // Both arguments must outlive this object. `http` is given each new TLS set-up.
  KubeCredentials(const KubeContext& context, HttpClient& http)
      : context_(context), http_(http), tls_(context.tls) {}

  // Renews the credentials if they are due, and puts any token in `headers`. Returns their
  // generation, which changes at each renewal. Throws Error.
  unsigned add_to(Headers& headers, const Deadline& deadline);
  // Makes the next add_to() renew the credentials, unless they are newer than `generation`.
  void invalidate(unsigned generation, const Deadline& deadline);

 private:
  void reload_tls_files();
  void use_tls(const tls::ClientOptions& options);
  void renew(const Deadline& deadline);
  void run_exec_plugin(const Json& exec, const Deadline& deadline);

  const KubeContext& context_;
  HttpClient& http_;
  std::mutex mutex_;
  tls::ClientOptions tls_;
  std::string token_;
  unsigned generation_ = 0;
  // This is a Unix time, because the steady clock stops while the machine is suspended.
  int64_t renew_at_ = 0;
};

}  // namespace sandhost::bundled::gke

// Sets up the client's side of TLS: whom it trusts, how it proves itself, and which name it
// expects. The egress proxy and the plugins that call an engine all use this code.
#pragma once

#include <string>

#include "tls/openssl.hpp"

namespace sandhost::tls {

// What a client trusts and presents. The defaults trust the system's certificate authorities.
struct ClientOptions {
  // Certificates in PEM to trust instead of the system's.
  std::string ca_pem;
  // The path of a file with more authorities to trust.
  std::string extra_ca_file;
  // The client's certificate, followed by its chain, and its unencrypted key, in PEM.
  std::string certificate_pem;
  std::string key_pem;
  // If false, the server's certificate is not checked at all.
  bool verify = true;
  // If false, only the system's bundle of authorities is trusted, and not its hashed folder, which
  // OpenSSL would search during each handshake.
  bool search_ca_folder = true;
  // If true, an intermediate authority can be trusted without its root.
  bool allow_partial_chain = false;
};

// Thrown when a certificate or key in ClientOptions cannot be used.
struct BadPem : SetupError {
  using SetupError::SetupError;
};

// Returns a context for client connections. Throws BadPem or SetupError.
Owned<SSL_CTX> new_client_context(const ClientOptions& options);

// Sets up `to`, a context that another library made for one connection to `host`, with the trust,
// identity and protocol restrictions of `from`. No certificate is parsed again. Returns false on
// failure.
bool copy_client_setup(SSL_CTX* from, SSL_CTX* to, const std::string& host);

// Makes `connection` a client that accepts only a certificate for `host`, which is a name or an IP
// address. A name is also sent by SNI. Throws SetupError.
void expect_server(SSL* connection, const std::string& host);

}  // namespace sandhost::tls

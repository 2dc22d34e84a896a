// The private certificate authority with which the proxy stands in for HTTPS servers.
#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <map>
#include <string>

#include "tls/openssl.hpp"

namespace sandhost::detail {

// Issues a certificate for each host that a sandbox asks for. The keys exist only in memory, and
// only sandboxes trust them. Not thread-safe. Every method throws std::runtime_error.
class CertificateAuthority {
 public:
  // Generates the authority's key, and one key that all of the hosts' certificates share. Issuing a
  // certificate then costs only a signature, which is quick enough for the loop.
  CertificateAuthority();

  // Returns the authority's own certificate.
  std::string pem() const;

  // Makes `connection` present a certificate for `host`, which is a name or an IP address.
  void use_certificate(SSL* connection, const std::string& host);

 private:
  // Maps an extension's NID to its value, in the syntax of OpenSSL's config files.
  using Extensions = std::map<int, std::string>;
  tls::Owned<X509> issue(const std::string& common_name, EVP_PKEY* key, Extensions extensions);

  tls::Owned<EVP_PKEY> authority_key_;
  tls::Owned<EVP_PKEY> server_key_;
  tls::Owned<X509> authority_;
  // A cache of the hosts' certificates, which is emptied whenever it is full.
  std::map<std::string, tls::Owned<X509>> certificates_;
  uint64_t serial_ = 0;
};

}  // namespace sandhost::detail

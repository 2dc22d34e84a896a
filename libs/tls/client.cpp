#include "tls/client.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <vector>

namespace sandhost::tls {
namespace {

void check_pem(bool is_usable, const std::string& what) {
  if (!is_usable) throw BadPem("the TLS " + what + " is not usable PEM: " + take_error_reason());
}

Owned<BIO> open_pem(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree};
}

std::vector<Owned<X509>> read_certificates(const std::string& pem, const std::string& what) {
  const Owned<BIO> reader = open_pem(pem);
  std::vector<Owned<X509>> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr))
    certificates.emplace_back(next, X509_free);
  check_pem(!certificates.empty(), what);
  ERR_clear_error();
  return certificates;
}

void set_trust(SSL_CTX* context, const ClientOptions& options) {
  SSL_CTX_set_verify(context, options.verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  X509_STORE* store = SSL_CTX_get_cert_store(context);
  if (options.allow_partial_chain) X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  if (options.ca_pem.empty() && options.search_ca_folder) {
    SSL_CTX_set_default_verify_paths(context);
  } else if (options.ca_pem.empty()) {
    SSL_CTX_set_default_verify_file(context);
  } else {
    for (const Owned<X509>& each : read_certificates(options.ca_pem, "certificate authority"))
      check(X509_STORE_add_cert(store, each.get()) == 1, "trust a certificate authority");
  }
  check(options.extra_ca_file.empty() ||
            SSL_CTX_load_verify_file(context, options.extra_ca_file.c_str()) == 1,
        "read certificates from " + options.extra_ca_file);
}

void set_identity(SSL_CTX* context, const ClientOptions& options) {
  const std::string what = "client certificate";
  for (const Owned<X509>& each : read_certificates(options.certificate_pem, what)) {
    check_pem(SSL_CTX_get0_certificate(context) ? SSL_CTX_add1_chain_cert(context, each.get()) == 1
                                                : SSL_CTX_use_certificate(context, each.get()) == 1,
              what);
  }
  // Without this callback, OpenSSL would ask the embedder's terminal for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(open_pem(options.key_pem).get(), nullptr, no_password, nullptr),
      EVP_PKEY_free);
  // Only the last call notices a key of another type than the certificate's.
  check_pem(key && SSL_CTX_use_PrivateKey(context, key.get()) == 1 &&
                SSL_CTX_check_private_key(context) == 1,
            "client key");
}

bool require_name(X509_VERIFY_PARAM* parameters, const std::string& host) {
  // OpenSSL takes an empty name to mean that any certificate will do.
  if (host.empty()) return false;
  return is_ip_address(host) ? X509_VERIFY_PARAM_set1_ip_asc(parameters, host.c_str()) == 1
                             : X509_VERIFY_PARAM_set1_host(parameters, host.c_str(), 0) == 1;
}

}  // namespace

Owned<SSL_CTX> new_client_context(const ClientOptions& options) {
  Owned<SSL_CTX> context = new_context(TLS_client_method());
  set_trust(context.get(), options);
  if (!options.certificate_pem.empty()) set_identity(context.get(), options);
  ERR_clear_error();
  return context;
}

bool copy_client_setup(SSL_CTX* from, SSL_CTX* to, const std::string& host) {
  restrict_protocol(to);
  if (!require_name(SSL_CTX_get0_param(to), host)) return false;
  SSL_CTX_set_verify(to, SSL_CTX_get_verify_mode(from), nullptr);
  // The verify store takes precedence over whatever the other library puts in the context's own.
  if (SSL_CTX_set1_verify_cert_store(to, SSL_CTX_get_cert_store(from)) != 1) return false;
  X509* certificate = SSL_CTX_get0_certificate(from);
  if (!certificate) return true;
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(from, static_cast<void*>(&chain));
  return SSL_CTX_use_cert_and_key(to, certificate, SSL_CTX_get0_privatekey(from), chain, 1) == 1;
}

void expect_server(SSL* connection, const std::string& host) {
  check(require_name(SSL_get0_param(connection), host) &&
            (is_ip_address(host) || SSL_set_tlsext_host_name(connection, host.c_str()) == 1),
        "ask for " + host);
  SSL_set_connect_state(connection);
}

}  // namespace sandhost::tls

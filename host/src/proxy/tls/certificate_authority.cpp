#include "proxy/tls/certificate_authority.hpp"

#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

namespace sandhost::detail {
namespace {

constexpr long kSecondsPerDay = 86400;
constexpr size_t kMaxCachedCertificates = 256;
// X.509 limits a common name's length. Clients check the subjectAltName, which has the whole host.
constexpr size_t kMaxCommonNameBytes = 64;

tls::Owned<EVP_PKEY> generate_key() {
  tls::Owned<EVP_PKEY> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  tls::check(key != nullptr, "make a key");
  return key;
}

}  // namespace

CertificateAuthority::CertificateAuthority()
    : authority_key_(generate_key()), server_key_(generate_key()), authority_(nullptr, X509_free) {
  authority_ = issue("sandhost egress", authority_key_.get(),
                     {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                      {NID_key_usage, "critical,keyCertSign,cRLSign"}});
}

std::string CertificateAuthority::pem() const {
  const tls::Owned<BIO> text(BIO_new(BIO_s_mem()), BIO_vfree);
  tls::check(text && PEM_write_bio_X509(text.get(), authority_.get()) == 1, "write a certificate");
  char* data = nullptr;
  const long size = BIO_get_mem_data(text.get(), &data);
  return {data, static_cast<size_t>(size)};
}

void CertificateAuthority::use_certificate(SSL* connection, const std::string& host) {
  if (certificates_.size() >= kMaxCachedCertificates) certificates_.clear();
  if (!certificates_.contains(host)) {
    certificates_.emplace(
        host, issue(host.substr(0, kMaxCommonNameBytes), server_key_.get(),
                    {{NID_subject_alt_name, (tls::is_ip_address(host) ? "IP:" : "DNS:") + host},
                     {NID_basic_constraints, "critical,CA:FALSE"},
                     {NID_key_usage, "critical,digitalSignature"},
                     {NID_ext_key_usage, "serverAuth"},
                     {NID_authority_key_identifier, "keyid"}}));
  }
  X509* certificate = certificates_.at(host).get();
  tls::check(SSL_use_cert_and_key(connection, certificate, server_key_.get(), nullptr, 1) == 1,
             "use a certificate");
}

// Signs a certificate. The first one that is issued is the authority's own, and is self-signed.
tls::Owned<X509> CertificateAuthority::issue(const std::string& common_name, EVP_PKEY* key,
                                             Extensions extensions) {
  tls::Owned<X509> certificate(X509_new(), X509_free);
  tls::check(certificate != nullptr, "make a certificate");
  X509* issuer = authority_ ? authority_.get() : certificate.get();
  X509_set_version(certificate.get(), X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate.get()), ++serial_);
  // The certificate is backdated in case a sandbox's clock is behind the host's.
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -kSecondsPerDay);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3650 * kSecondsPerDay);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate.get()), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(common_name.c_str()), -1, -1,
                             0);
  X509_set_issuer_name(certificate.get(), X509_get_subject_name(issuer));
  X509_set_pubkey(certificate.get(), key);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate.get(), nullptr, nullptr, 0);
  extensions[NID_subject_key_identifier] = "hash";
  for (const auto& [kind, value] : extensions) {
    const tls::Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
    tls::check(extension && X509_add_ext(certificate.get(), extension.get(), -1) == 1,
               "make a certificate");
  }
  tls::check(X509_sign(certificate.get(), authority_key_.get(), EVP_sha256()) > 0,
             "sign a certificate");
  return certificate;
}

}  // namespace sandhost::detail

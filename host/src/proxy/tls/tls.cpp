#include "proxy/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <map>

namespace sandhost::detail {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

constexpr long kDay = 86400;
constexpr size_t kMaxCachedCertificates = 256;
constexpr size_t kReadAheadBytes = size_t{128} << 10;

std::string last_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason ? reason : "the connection ended";
}

void require(bool holds, const std::string& doing) {
  if (!holds) throw std::runtime_error("cannot " + doing + ": " + last_reason());
}

bool is_address(const std::string& host) {
  return Owned<ASN1_OCTET_STRING>(a2i_IPADDRESS(host.c_str()), ASN1_OCTET_STRING_free) != nullptr;
}

class TlsStream : public Stream {
 public:
  TlsStream(SSL_CTX* context, const BIO_METHOD* method, Stream& below)
      : below_(below), tls_(SSL_new(context), SSL_free) {
    BIO* bio = tls_ ? BIO_new(method) : nullptr;
    require(bio, "start TLS");
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls_.get(), bio, bio);
  }

  SSL* get() { return tls_.get(); }

  size_t read(std::span<char> room) override {
    size_t total = 0;
    for (size_t count = 1; count > 0 && total < room.size() && !has_ended_; total += count) {
      count = 0;
      if (const int result = SSL_read_ex(get(), room.data() + total, room.size() - total, &count);
          result != 1)
        explain(result, total == 0);
    }
    return total;
  }

  size_t write(std::string_view bytes) override {
    size_t count = 0;
    if (const int result = SSL_write_ex(get(), bytes.data(), bytes.size(), &count); result != 1)
      explain(result, true);
    if (count == 0 && has_ended_) throw std::runtime_error("the connection ended");
    return count;
  }

  void end_writing() override {
    if (SSL_is_init_finished(get())) SSL_shutdown(get());
    ERR_clear_error();
    below_.end_writing();
  }

  bool has_ended() const override { return has_ended_; }

  static Owned<BIO_METHOD> make_method() {
    Owned<BIO_METHOD> method(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sandhost"), BIO_meth_free);
    require(method != nullptr, "start TLS");
    BIO_meth_set_read(method.get(), [](BIO* bio, char* room, int size) {
      return move(bio, BIO_FLAGS_READ,
                  [&](Stream& below) { return below.read({room, static_cast<size_t>(size)}); });
    });
    BIO_meth_set_write(method.get(), [](BIO* bio, const char* bytes, int size) {
      return move(bio, BIO_FLAGS_WRITE,
                  [&](Stream& below) { return below.write({bytes, static_cast<size_t>(size)}); });
    });
    BIO_meth_set_ctrl(method.get(), [](BIO* bio, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ||
             (command == BIO_CTRL_EOF &&
              static_cast<TlsStream*>(BIO_get_data(bio))->below_.has_ended());
    });
    return method;
  }

 private:
  // No exception may pass through OpenSSL.
  static int move(BIO* bio, int direction, const auto& attempt) noexcept {
    auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    try {
      const size_t count = attempt(self.below_);
      if (count > 0 || (direction == BIO_FLAGS_READ && self.below_.has_ended()))
        return static_cast<int>(count);
      BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    } catch (const std::exception& error) {
      self.trouble_ = error.what();
    }
    return -1;
  }

  // A failure that follows some data waits for the next call.
  void explain(int result, bool may_throw) {
    const int error = SSL_get_error(get(), result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return;
    has_ended_ = error == SSL_ERROR_ZERO_RETURN;
    const long verdict = SSL_get_verify_result(get());
    const std::string reason =
        verdict == X509_V_OK
            ? "TLS failed: " + last_reason()
            : std::string("its certificate is not trusted: ") +
                  X509_verify_cert_error_string(verdict) +
                  (verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
                           verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                           verdict == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
                       ? "; put its authority's certificate in the config's egress.ca_file"
                       : "");
    ERR_clear_error();
    if (trouble_.empty() && !has_ended_) trouble_ = reason;
    if (!has_ended_ && may_throw) throw std::runtime_error(trouble_);
  }

  Stream& below_;
  Owned<SSL> tls_;
  std::string trouble_;
  bool has_ended_ = false;
};

Owned<SSL_CTX> make_context(const SSL_METHOD* method) {
  Owned<SSL_CTX> context(SSL_CTX_new(method), SSL_CTX_free);
  require(context != nullptr, "start TLS");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_mode(context.get(),
                   SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  // HTTP's own framing shows a cut, and many peers close without a word.
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION |
                                         SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_ciphersuites(
      context.get(), "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
  return context;
}

Owned<EVP_PKEY> make_key() {
  Owned<EVP_PKEY> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  require(key != nullptr, "make a key");
  return key;
}

class OpenSsl : public Tls {
 public:
  explicit OpenSsl(const std::string& extra_authorities) {
    authority_ = issue("sandhost egress", authority_key_.get(),
                       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign,cRLSign"}});
    SSL_CTX_set_verify(client_.get(), SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_default_verify_paths(client_.get());
    SSL_CTX_set_read_ahead(client_.get(), 1);
    SSL_CTX_set_default_read_buffer_len(client_.get(), kReadAheadBytes);
    require(extra_authorities.empty() ||
                SSL_CTX_load_verify_file(client_.get(), extra_authorities.c_str()) == 1,
            "read certificates from " + extra_authorities);
    ERR_clear_error();
  }

  std::string authority_pem() const override {
    const Owned<BIO> text(BIO_new(BIO_s_mem()), BIO_vfree);
    require(text && PEM_write_bio_X509(text.get(), authority_.get()) == 1, "write a certificate");
    char* data = nullptr;
    const long size = BIO_get_mem_data(text.get(), &data);
    return {data, static_cast<size_t>(size)};
  }

  std::unique_ptr<Stream> pose_as(const std::string& host, Stream& below) override {
    if (certificates_.size() >= kMaxCachedCertificates) certificates_.clear();
    if (!certificates_.contains(host)) {
      certificates_.emplace(
          host, issue(host.substr(0, 64), server_key_.get(),
                      {{NID_subject_alt_name, (is_address(host) ? "IP:" : "DNS:") + host},
                       {NID_basic_constraints, "critical,CA:FALSE"},
                       {NID_key_usage, "critical,digitalSignature"},
                       {NID_ext_key_usage, "serverAuth"},
                       {NID_authority_key_identifier, "keyid"}}));
    }
    auto stream = std::make_unique<TlsStream>(server_.get(), method_.get(), below);
    require(SSL_use_cert_and_key(stream->get(), certificates_.at(host).get(), server_key_.get(),
                                 nullptr, 1) == 1,
            "use a certificate");
    SSL_set_accept_state(stream->get());
    return stream;
  }

  std::unique_ptr<Stream> connect_to(const std::string& host, Stream& below) override {
    auto stream = std::make_unique<TlsStream>(client_.get(), method_.get(), below);
    SSL* tls = stream->get();
    require(is_address(host) ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host.c_str()) == 1
                             : SSL_set1_host(tls, host.c_str()) == 1 &&
                                   SSL_set_tlsext_host_name(tls, host.c_str()) == 1,
            "ask for " + host);
    SSL_set_connect_state(tls);
    return stream;
  }

 private:
  Owned<X509> issue(const std::string& name, EVP_PKEY* key, std::map<int, std::string> extensions) {
    Owned<X509> made(X509_new(), X509_free);
    require(made != nullptr, "make a certificate");
    X509* issuer = authority_ ? authority_.get() : made.get();
    X509_set_version(made.get(), X509_VERSION_3);
    ASN1_INTEGER_set_uint64(X509_get_serialNumber(made.get()), ++serial_);
    X509_gmtime_adj(X509_getm_notBefore(made.get()), -kDay);
    X509_gmtime_adj(X509_getm_notAfter(made.get()), 3650 * kDay);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_issuer_name(made.get(), X509_get_subject_name(issuer));
    X509_set_pubkey(made.get(), key);
    X509V3_CTX context{};
    X509V3_set_ctx(&context, issuer, made.get(), nullptr, nullptr, 0);
    extensions[NID_subject_key_identifier] = "hash";
    for (const auto& [kind, value] : extensions) {
      const Owned<X509_EXTENSION> extension(
          X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
      require(extension && X509_add_ext(made.get(), extension.get(), -1) == 1,
              "make a certificate");
    }
    require(X509_sign(made.get(), authority_key_.get(), EVP_sha256()) > 0, "sign a certificate");
    return made;
  }

  Owned<BIO_METHOD> method_ = TlsStream::make_method();
  Owned<SSL_CTX> server_ = make_context(TLS_server_method());
  Owned<SSL_CTX> client_ = make_context(TLS_client_method());
  Owned<EVP_PKEY> authority_key_ = make_key();
  Owned<EVP_PKEY> server_key_ = make_key();
  Owned<X509> authority_{nullptr, X509_free};
  std::map<std::string, Owned<X509>> certificates_;
  uint64_t serial_ = 0;
};

}  // namespace
}  // namespace sandhost::detail

void sandhost_make_tls(const std::string& extra_authorities,
                       std::unique_ptr<sandhost::detail::Tls>& made) {
  made = std::make_unique<sandhost::detail::OpenSsl>(extra_authorities);
}

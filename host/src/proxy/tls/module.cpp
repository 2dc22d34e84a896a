// Implements TlsProvider with OpenSSL, and exports the module's entry point.
#include <openssl/ssl.h>

#include <memory>
#include <string>

#include "proxy/tls/ca_folder.hpp"
#include "proxy/tls/certificate_authority.hpp"
#include "proxy/tls/tls_stream.hpp"
#include "proxy/tls_provider.hpp"
#include "tls/client.hpp"
#include "tls/openssl.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kReadAheadBytes = size_t{128} << 10;

class OpenSslProvider : public TlsProvider {
 public:
  explicit OpenSslProvider(const std::string& extra_ca_file)
      : client_context_(
            tls::new_client_context({.extra_ca_file = extra_ca_file, .search_ca_folder = false})) {
    load_ca_folder(client_context_.get());
    SSL_CTX_set_read_ahead(client_context_.get(), 1);
    SSL_CTX_set_default_read_buffer_len(client_context_.get(), kReadAheadBytes);
    // Many peers close without a close_notify alert, and HTTP's own framing reveals a truncation.
    for (SSL_CTX* context : {client_context_.get(), server_context_.get()})
      SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  }

  std::string authority_pem() const override { return authority_.pem(); }

  std::unique_ptr<ByteStream> accept(const std::string& host, ByteStream& transport) override {
    auto stream = std::make_unique<TlsStream>(server_context_.get(), bio_method_.get(), transport);
    authority_.use_certificate(stream->ssl(), host);
    SSL_set_accept_state(stream->ssl());
    return stream;
  }

  std::unique_ptr<ByteStream> connect(const std::string& host, ByteStream& transport) override {
    auto stream = std::make_unique<TlsStream>(client_context_.get(), bio_method_.get(), transport);
    tls::expect_server(stream->ssl(), host);
    return stream;
  }

 private:
  tls::Owned<BIO_METHOD> bio_method_ = TlsStream::make_bio_method();
  tls::Owned<SSL_CTX> server_context_ = tls::new_context(TLS_server_method());
  tls::Owned<SSL_CTX> client_context_;
  CertificateAuthority authority_;
};

}  // namespace
}  // namespace sandhost::detail

void sandhost_make_tls(const std::string& extra_ca_file,
                       std::unique_ptr<sandhost::detail::TlsProvider>& provider) {
  provider = std::make_unique<sandhost::detail::OpenSslProvider>(extra_ca_file);
}

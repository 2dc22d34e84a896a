#include "proxy/tls/tls_stream.hpp"

#include <openssl/err.h>
#include <openssl/x509.h>

#include <stdexcept>

namespace sandhost::detail {
namespace {

std::string describe_tls_failure(const SSL* ssl) {
  const std::string reason = tls::take_error_reason();
  const long verify_result = SSL_get_verify_result(ssl);
  if (verify_result == X509_V_OK)
    return "TLS failed: " + (reason.empty() ? "the connection ended" : reason);
  const bool is_issuer_unknown = verify_result == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
                                 verify_result == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
                                 verify_result == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT;
  return std::string("its certificate is not trusted: ") +
         X509_verify_cert_error_string(verify_result) +
         (is_issuer_unknown ? "; put its authority's certificate in the config's egress.ca_file"
                            : "");
}

}  // namespace

// Reads or writes the transport on OpenSSL's behalf. An exception must not pass through OpenSSL, so
// its message is kept for handle_failure.
int TlsStream::transfer(BIO* bio, int direction, const auto& attempt) noexcept {
  auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
  BIO_clear_retry_flags(bio);
  try {
    const size_t count = attempt(self.transport_);
    if (count > 0 || (direction == BIO_FLAGS_READ && self.transport_.has_ended()))
      return static_cast<int>(count);
    BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
  } catch (const std::exception& error) {
    self.failure_ = error.what();
  }
  return -1;
}

tls::Owned<BIO_METHOD> TlsStream::make_bio_method() {
  tls::Owned<BIO_METHOD> method(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sandhost"), BIO_meth_free);
  tls::check(method != nullptr, "start TLS");
  BIO_meth_set_read(method.get(), [](BIO* bio, char* buffer, int size) {
    return transfer(bio, BIO_FLAGS_READ, [&](ByteStream& transport) {
      return transport.read({buffer, static_cast<size_t>(size)});
    });
  });
  BIO_meth_set_write(method.get(), [](BIO* bio, const char* bytes, int size) {
    return transfer(bio, BIO_FLAGS_WRITE, [&](ByteStream& transport) {
      return transport.write({bytes, static_cast<size_t>(size)});
    });
  });
  BIO_meth_set_ctrl(method.get(), [](BIO* bio, int command, long, void*) -> long {
    return command == BIO_CTRL_FLUSH ||
           (command == BIO_CTRL_EOF &&
            static_cast<TlsStream*>(BIO_get_data(bio))->transport_.has_ended());
  });
  return method;
}

TlsStream::TlsStream(SSL_CTX* context, const BIO_METHOD* method, ByteStream& transport)
    : transport_(transport), ssl_(SSL_new(context), SSL_free) {
  BIO* bio = ssl_ ? BIO_new(method) : nullptr;
  tls::check(bio != nullptr, "start TLS");
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl(), bio, bio);
}

size_t TlsStream::read(std::span<char> buffer) {
  size_t total = 0;
  for (size_t count = 1; count > 0 && total < buffer.size() && !has_ended_; total += count) {
    count = 0;
    const int result = SSL_read_ex(ssl(), buffer.data() + total, buffer.size() - total, &count);
    // The data that came before a failure is returned first, and the next call throws.
    if (result != 1) handle_failure(result, total == 0);
  }
  return total;
}

size_t TlsStream::write(std::string_view bytes) {
  size_t count = 0;
  const int result = SSL_write_ex(ssl(), bytes.data(), bytes.size(), &count);
  if (result != 1) handle_failure(result, true);
  if (count == 0 && has_ended_) throw std::runtime_error("the connection ended");
  return count;
}

void TlsStream::end_writing() {
  if (SSL_is_init_finished(ssl())) SSL_shutdown(ssl());
  ERR_clear_error();
  transport_.end_writing();
}

// Handles a call that moved no data: the transport is not ready, has ended or has failed.
void TlsStream::handle_failure(int result, bool may_throw) {
  const int error = SSL_get_error(ssl(), result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return;
  has_ended_ = error == SSL_ERROR_ZERO_RETURN;
  if (failure_.empty() && !has_ended_) failure_ = describe_tls_failure(ssl());
  ERR_clear_error();
  if (!has_ended_ && may_throw) throw std::runtime_error(failure_);
}

}  // namespace sandhost::detail

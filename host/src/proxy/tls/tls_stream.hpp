// Runs an OpenSSL connection over a ByteStream.
#pragma once

#include <openssl/bio.h>
#include <openssl/ssl.h>

#include <span>
#include <string>
#include <string_view>

#include "proxy/byte_stream.hpp"
#include "tls/openssl.hpp"

namespace sandhost::detail {

// A TlsStream is one end of a TLS connection. Its maker chooses which end through `ssl()`.
class TlsStream : public ByteStream {
 public:
  // Returns the BIO method through which OpenSSL reaches a stream's transport.
  static tls::Owned<BIO_METHOD> make_bio_method();

  // `method` comes from make_bio_method. The method and `transport` must outlive the stream. Throws
  // std::runtime_error.
  TlsStream(SSL_CTX* context, const BIO_METHOD* method, ByteStream& transport);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;

  // Returns OpenSSL's connection, which the stream owns.
  SSL* ssl() { return ssl_.get(); }

  size_t read(std::span<char> buffer) override;
  size_t write(std::string_view bytes) override;
  void end_writing() override;
  bool has_ended() const override { return has_ended_; }

 private:
  static int transfer(BIO* bio, int direction, const auto& attempt) noexcept;
  void handle_failure(int result, bool may_throw);

  ByteStream& transport_;
  tls::Owned<SSL> ssl_;
  // The message of the connection's first failure, or empty.
  std::string failure_;
  bool has_ended_ = false;
};

}  // namespace sandhost::detail

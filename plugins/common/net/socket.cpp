#include "common/net/socket.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "common/net/curl_transfer.hpp"
#include "posix/error.hpp"
#include "posix/portability.hpp"

namespace sandhost::bundled {
namespace {

// libcurl looks the name up, connects, and opens any tunnel. TLS is added afterwards, because a
// stream that libcurl encrypted would have to keep libcurl's handles and their fds for its life.
Fd connect_without_tls(const HttpRoute& route, const Deadline& deadline) {
  const HttpRoute plain{.address = route.address, .proxy = route.proxy};
  CurlConnection connection;
  CurlTransfer transfer(plain, "/", connection);
  transfer.set(CURLOPT_CONNECT_ONLY, 1L);
  transfer.run_until([] { return false; }, deadline);
  const auto connected = transfer.info<curl_socket_t>(CURLINFO_ACTIVESOCKET);
  return Fd(check(::fcntl(connected, F_DUPFD_CLOEXEC, 0), "connect to " + route.address.url));
}

}  // namespace

Socket::Socket(const HttpRoute& route, const Deadline& deadline, std::string_view alpn)
    : fd_(connect_without_tls(route, deadline)) {
  if (route.tls) start_tls(route, alpn, deadline);
}

void Socket::start_tls(const HttpRoute& route, std::string_view alpn, const Deadline& deadline) {
  tls_ = {SSL_new(route.tls->context()), SSL_free};
  SSL* ssl = tls_.get();
  tls::check(ssl && SSL_set_fd(ssl, fd()) == 1, "start TLS");
  // Most of these connections belong to idle sandboxes, which need no buffers.
  SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
  tls::expect_server(ssl, route.tls->name_for(route.address));
  if (!alpn.empty()) {
    const std::string list = static_cast<char>(alpn.size()) + std::string(alpn);
    SSL_set_alpn_protos(ssl, reinterpret_cast<const unsigned char*>(list.data()), list.size());
  }
  ERR_clear_error();
  for (IoResult step{}; (step = tls_result(SSL_connect(ssl))).count == 0;
       deadline.poll(fd(), step.wait_events)) {
    if (step.wait_events) continue;
    const long verified = SSL_get_verify_mode(ssl) ? SSL_get_verify_result(ssl) : X509_V_OK;
    if (verified != X509_V_OK) route.throw_untrusted(X509_verify_cert_error_string(verified));
    route.throw_handshake_failed(error_suffix_);
  }
}

Socket::IoResult Socket::tls_result(int result) {
  if (result > 0) return {static_cast<size_t>(result), 0};
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return {0, POLLIN};
  if (error == SSL_ERROR_WANT_WRITE) return {0, POLLOUT};
  if (const std::string reason = tls::take_error_reason(); !reason.empty())
    error_suffix_ = ": " + reason;
  return {0, 0};
}

Socket::IoResult Socket::system_call_result(ssize_t result, short events) {
  if (result >= 0) return {static_cast<size_t>(result), 0};
  if (errno == EAGAIN || errno == EINTR) return {0, events};
  error_suffix_ = ": " + std::generic_category().message(errno);
  return {0, 0};
}

Socket::IoResult Socket::try_read(std::span<char> buffer) {
  if (tls_) return tls_result(SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())));
  return system_call_result(::recv(fd(), buffer.data(), buffer.size(), 0), POLLIN);
}

// OpenSSL can raise SIGPIPE, which is blocked in every thread that a plugin runs on.
Socket::IoResult Socket::try_write(std::string_view bytes) {
  if (tls_) return tls_result(SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())));
  return system_call_result(send_some(fd(), bytes), POLLOUT);
}

void Socket::write(std::string_view bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const IoResult written = try_write(bytes);
    if (written.wait_events) deadline.poll(fd(), written.wait_events);
    if (!written.wait_events && written.count == 0) return;
    bytes.remove_prefix(written.count);
  }
}

void Socket::end_writing() {
  if (tls_ && SSL_shutdown(tls_.get()) >= 0) return;
  ERR_clear_error();
  ::shutdown(fd(), SHUT_WR);
}

}  // namespace sandhost::bundled

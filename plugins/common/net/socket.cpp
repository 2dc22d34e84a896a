#include "common/net/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <climits>
#include <system_error>

namespace sandhost::bundled {
namespace {

constexpr auto kConnectTimeout = 10s;
constexpr int kDeadPeerSeconds = 60;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string system_reason(int number) {
  return std::generic_category().message(number);
}

std::string tls_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason ? reason : "";
}

void require_usable(bool holds, const char* what) {
  if (holds) return;
  throw Error(SANDHOST_MISCONFIGURED,
              std::string("the TLS ") + what + " is not usable PEM: " + tls_reason());
}

Owned<BIO> reader_of(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree};
}

std::vector<Owned<X509>> certificates_in(const std::string& pem, const char* what) {
  const Owned<BIO> reader = reader_of(pem);
  std::vector<Owned<X509>> all;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr))
    all.emplace_back(next, X509_free);
  require_usable(!all.empty(), what);
  ERR_clear_error();
  return all;
}

void use_identity(SSL_CTX* context, const Tls& tls) {
  for (const Owned<X509>& each : certificates_in(tls.certificate, "client certificate")) {
    require_usable(SSL_CTX_get0_certificate(context)
                       ? SSL_CTX_add1_chain_cert(context, each.get()) == 1
                       : SSL_CTX_use_certificate(context, each.get()) == 1,
                   "client certificate");
  }
  // Without this callback, OpenSSL would ask the embedder's terminal for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(reader_of(tls.key).get(), nullptr, no_password, nullptr),
      EVP_PKEY_free);
  require_usable(key && SSL_CTX_use_PrivateKey(context, key.get()) == 1, "client key");
}

// Returns zero, or the errno.
int dial(Fd& fd, const sockaddr* address, socklen_t length, const Deadline& deadline) {
  fd.reset(::socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) return errno;
  if (::connect(fd.get(), address, length) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (deadline.poll(fd.get(), POLLOUT, kConnectTimeout))
    ::getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

int dial_unix(Fd& fd, const std::string& path, const Deadline& deadline) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (path.size() >= sizeof name.sun_path) return ENAMETOOLONG;
  path.copy(name.sun_path, path.size());
  return dial(fd, reinterpret_cast<const sockaddr*>(&name), sizeof name, deadline);
}

int dial_tcp(Fd& fd, const Address& address, const Deadline& deadline) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = ::getaddrinfo(address.host.c_str(), address.port.c_str(), &hints, &first)) {
    throw Error(SANDHOST_UNAVAILABLE, "cannot find " + address.url + ": " + ::gai_strerror(code));
  }
  const Owned<addrinfo> found(first, ::freeaddrinfo);
  int error = EHOSTUNREACH;
  for (const addrinfo* each = first; each && error != 0; each = each->ai_next) {
    error = dial(fd, each->ai_addr, each->ai_addrlen, deadline);
  }
  const auto set = [&](int level, int name, int value) {
    ::setsockopt(fd.get(), level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kDeadPeerSeconds / 2);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kDeadPeerSeconds / 6);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kDeadPeerSeconds * 1000);
  return error;
}

}  // namespace

Address Address::parse(const std::string& url, const std::string& usual_port) {
  const size_t divider = url.find("://");
  Address address{.url = url, .scheme = url.substr(0, divider), .port = usual_port};
  const std::string rest = divider == std::string::npos ? "" : url.substr(divider + 3);
  const size_t slash = address.scheme == "unix" ? 0 : std::min(rest.find('/'), rest.size());
  address.host = rest.substr(0, slash);
  address.path = rest.substr(slash);
  if (address.path.ends_with('/')) address.path.pop_back();
  const size_t colon = address.host.find_last_of(":]");
  if (colon != std::string::npos && address.host[colon] == ':') {
    address.port = address.host.substr(colon + 1);
    address.host.resize(colon);
  }
  std::erase_if(address.host, [](char c) { return c == '[' || c == ']'; });
  if (contains(rest.substr(0, slash), "@")) {
    throw Error(SANDHOST_MISCONFIGURED, "a URL with a user or a password in it is not supported");
  }
  if (address.scheme == "unix"
          ? address.path.empty()
          : address.host.empty() || url.find_first_of(" \r\n") != std::string::npos) {
    throw Error(SANDHOST_MISCONFIGURED,
                "'" + url + "' is not an address of the form SCHEME://HOST:PORT or unix://PATH");
  }
  return address;
}

std::string Address::host_and_port() const {
  if (scheme == "unix") return "localhost";
  return (contains(host, ":") ? "[" + host + "]" : host) + ":" + port;
}

TlsContext::TlsContext(const Tls& tls)
    : context_(SSL_CTX_new(TLS_client_method()), SSL_CTX_free), server_name_(tls.server_name) {
  SSL_CTX* context = context_.get();
  if (!context) throw Error(SANDHOST_UNAVAILABLE, "cannot set up TLS: " + tls_reason());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_verify(context, tls.verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  if (tls.authority.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else {
    for (const Owned<X509>& each : certificates_in(tls.authority, "certificate authority")) {
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each.get());
    }
  }
  if (!tls.certificate.empty()) use_identity(context, tls);
  if (tls.protocol.empty()) return;
  const std::string list = static_cast<char>(tls.protocol.size()) + tls.protocol;
  SSL_CTX_set_alpn_protos(context, reinterpret_cast<const unsigned char*>(list.data()),
                          list.size());
}

Socket::Socket(const Address& address, const Deadline& deadline) {
  const int error = address.scheme == "unix" ? dial_unix(fd_, address.path, deadline)
                                             : dial_tcp(fd_, address, deadline);
  if (error == 0) return;
  throw Error(
      error == EACCES || error == ENAMETOOLONG ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
      "cannot connect to " + address.url + ": " + system_reason(error));
}

void Socket::start_tls(const TlsContext& context, const std::string& host,
                       const Deadline& deadline) {
  const std::string& name = context.server_name_.empty() ? host : context.server_name_;
  tls_.reset(SSL_new(context.context_.get()), SSL_free);
  SSL* tls = tls_.get();
  if (!tls || SSL_set_fd(tls, fd()) != 1)
    throw Error(SANDHOST_UNAVAILABLE, "cannot set up TLS: " + tls_reason());
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name.c_str()) != 1) {
    SSL_set1_host(tls, name.c_str());
    SSL_set_tlsext_host_name(tls, name.c_str());
  }
  ERR_clear_error();
  for (Moved step{}; (step = after_tls(SSL_connect(tls))).count == 0;
       deadline.poll(fd(), step.wanted)) {
    if (step.wanted) continue;
    const long verdict = SSL_get_verify_mode(tls) ? SSL_get_verify_result(tls) : X509_V_OK;
    if (verdict == X509_V_OK)
      throw Error(SANDHOST_UNAVAILABLE, "TLS with " + host + " failed" + trouble_);
    throw Error(SANDHOST_MISCONFIGURED, "the certificate of " + name + " is not trusted: " +
                                            X509_verify_cert_error_string(verdict) +
                                            "; check the certificate authority and the address");
  }
}

Socket::Moved Socket::after_tls(int result) {
  if (result > 0) return {static_cast<size_t>(result), 0};
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return {0, POLLIN};
  if (error == SSL_ERROR_WANT_WRITE) return {0, POLLOUT};
  if (const std::string reason = tls_reason(); !reason.empty()) trouble_ = ": " + reason;
  return {0, 0};
}

Socket::Moved Socket::after_call(ssize_t result, short events) {
  if (result >= 0) return {static_cast<size_t>(result), 0};
  if (errno == EAGAIN || errno == EINTR) return {0, events};
  trouble_ = ": " + system_reason(errno);
  return {0, 0};
}

Socket::Moved Socket::try_read(std::span<char> room) {
  if (tls_) return after_tls(SSL_read(tls_.get(), room.data(), static_cast<int>(room.size())));
  return after_call(::recv(fd(), room.data(), room.size(), 0), POLLIN);
}

// OpenSSL can raise SIGPIPE, which every thread that a plugin runs on has blocked.
Socket::Moved Socket::try_write(std::string_view bytes) {
  if (tls_) return after_tls(SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())));
  return after_call(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT);
}

// If the peer has gone, the next read says why.
void Socket::write(std::string_view bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const Moved moved = try_write(bytes);
    if (moved.wanted) deadline.poll(fd(), moved.wanted);
    if (!moved.wanted && moved.count == 0) return;
    bytes.remove_prefix(moved.count);
  }
}

void Socket::end_writing() {
  if (tls_ && SSL_shutdown(tls_.get()) >= 0) return;
  ERR_clear_error();
  ::shutdown(fd(), SHUT_WR);
}

}  // namespace sandhost::bundled

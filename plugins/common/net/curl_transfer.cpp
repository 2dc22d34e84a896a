#include "common/net/curl_transfer.hpp"

#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <new>
#include <string_view>
#include <system_error>

#include "common/net/errors.hpp"
#include "posix/portability.hpp"

namespace sandhost::bundled {
namespace {

// The kernel gives up on a silent address after about 10 seconds with this many repeated SYNs.
constexpr int kSynRetries = 2;
// libcurl's connect timeout also covers the name look-up and the handshakes, which only the
// caller's deadline should limit.
constexpr long kUnlimitedSeconds = 86400;
constexpr int kDeadPeerSeconds = 60;
// Servers and load balancers keep an idle connection for longer than this.
constexpr long kMaxIdleSeconds = 20;

// The embedder may use libcurl too. Initialization is counted and thread-safe, and this count is
// never given back, so neither side can clean up under the other.
CURLSH* new_share_handle() {
  static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURLSH* share = kInitialized == CURLE_OK ? curl_share_init() : nullptr;
  if (!share) throw Error(SANDHOST_UNAVAILABLE, "cannot start libcurl");
  return share;
}

// The process may have loaded another build of libcurl before this plugin. Only a build on OpenSSL
// 3 passes set_up_tls() a context that this code can use.
bool curl_uses_openssl() {
  const char* library = curl_version_info(CURLVERSION_NOW)->ssl_version;
  return library && std::string_view(library).starts_with("OpenSSL/3");
}

// libcurl's own sockets are not close-on-exec, and take many minutes to notice a dead peer.
curl_socket_t open_socket(void* /*user*/, curlsocktype /*purpose*/, curl_sockaddr* address) {
  Fd socket = open_stream_socket(address->family, 0);
  if (socket && address->family != AF_UNIX)
    detect_dead_peer(socket.get(), kSynRetries, kDeadPeerSeconds);
  return socket.release();
}

// When a reused connection ends without a response, libcurl sends the request again on a new one.
// The server may have acted on the first copy, so only the caller can decide to repeat it.
int refuse_resend(void* attempts, char* /*peer*/, char* /*local*/, int /*peer_port*/,
                  int /*local_port*/) {
  return ++*static_cast<int*>(attempts) == 1 ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

CURLcode set_up_tls(CURL* /*easy*/, void* new_context, void* user) {
  const auto& route = *static_cast<const HttpRoute*>(user);
  auto* context = static_cast<SSL_CTX*>(new_context);
  // Many servers close without a TLS alert, and HTTP's own framing shows whether a body was cut.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  // libcurl would write the session's keys to $SSLKEYLOGFILE.
  SSL_CTX_set_keylog_callback(context, nullptr);
  return tls::copy_client_setup(route.tls->context(), context, route.tls->name_for(route.address))
             ? CURLE_OK
             : CURLE_SSL_CERTPROBLEM;
}

}  // namespace

CurlConnection::CurlConnection() : share_(new_share_handle(), curl_share_cleanup) {
  if (curl_share_setopt(get(), CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) != CURLSHE_OK)
    throw std::bad_alloc();
}

void CurlList::append(const std::string& line) {
  curl_slist* head = curl_slist_append(head_.get(), line.c_str());
  if (!head) throw std::bad_alloc();
  if (!head_) head_.reset(head);
}

CurlTransfer::CurlTransfer(const HttpRoute& route, const std::string& target,
                           CurlConnection& connection)
    : route_(route),
      multi_(curl_multi_init(), curl_multi_cleanup),
      easy_(curl_easy_init(), curl_easy_cleanup) {
  if (!multi_ || !easy_) throw Error(SANDHOST_UNAVAILABLE, "cannot start libcurl");
  set(CURLOPT_ERRORBUFFER, error_text_.data());
  set(CURLOPT_NOSIGNAL, 1L);
  // Without this option, cancelling a transfer would wait for its name look-up.
  set(CURLOPT_QUICK_EXIT, 1L);
  set(CURLOPT_DNS_CACHE_TIMEOUT, 0L);
  set(CURLOPT_CONNECTTIMEOUT, kUnlimitedSeconds);
  set(CURLOPT_MAXAGE_CONN, kMaxIdleSeconds);
  set(CURLOPT_OPENSOCKETFUNCTION, open_socket);
  set(CURLOPT_PREREQFUNCTION, refuse_resend);
  set(CURLOPT_PREREQDATA, &send_attempts_);
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, kUserAgent);
  set_destination(target);
  set_proxy();
  if (route.tls) set_tls();
  attach(connection);
}

void CurlTransfer::attach(CurlConnection& connection) {
  // A connection cache learns of CURLOPT_NOSIGNAL only from a transfer that uses it, and otherwise
  // changes the process's SIGPIPE handler while it closes. The multi handle has a cache of its own,
  // so the transfer joins that one first.
  curl_multi_add_handle(multi_.get(), easy_.get());
  curl_multi_remove_handle(multi_.get(), easy_.get());
  set(CURLOPT_SHARE, connection.get());
  if (curl_multi_add_handle(multi_.get(), easy_.get()) != CURLM_OK) throw std::bad_alloc();
}

CurlTransfer::~CurlTransfer() {
  curl_multi_remove_handle(multi_.get(), easy_.get());
}

void CurlTransfer::check_option(CURLcode code) {
  if (code == CURLE_OK) return;
  throw Error(SANDHOST_MISCONFIGURED, std::string("libcurl refused an option: ") +
                                          curl_easy_strerror(code) +
                                          "; sandhost needs libcurl 7.88 or later");
}

void CurlTransfer::set_destination(const std::string& target) {
  const HttpAddress& address = route_.address;
  std::string origin = "http://" + address.authority();
  if (route_.tls) {
    // libcurl asks for the URL's host by SNI, and verifies it, so the address is given separately.
    origin = "https://" + url::HostPort{route_.tls->name_for(address), address.server.port}.text();
    connect_to_.append("::" + address.authority());
    set(CURLOPT_CONNECT_TO, connect_to_.get());
  }
  set(CURLOPT_URL, (origin + address.path_prefix + target).c_str());
  set(CURLOPT_PATH_AS_IS, 1L);
  if (address.is_unix()) set(CURLOPT_UNIX_SOCKET_PATH, address.socket_path.c_str());
}

void CurlTransfer::set_proxy() {
  // An empty value makes libcurl ignore the matching environment variables.
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOPROXY, "");
  if (!route_.proxy) return;
  const ProxyServer& proxy = *route_.proxy;
  set(CURLOPT_PROXY,
      ((proxy.is_socks ? "socks5h://" : "http://") + proxy.address.authority()).c_str());
  if (!proxy.userinfo.empty()) set(CURLOPT_PROXYUSERPWD, proxy.userinfo.c_str());
  set(CURLOPT_SOCKS5_AUTH, static_cast<long>(CURLAUTH_BASIC));
  set(CURLOPT_HTTPPROXYTUNNEL, long{!proxy.is_socks});
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
}

void CurlTransfer::set_tls() {
  if (!curl_uses_openssl()) {
    throw Error(SANDHOST_MISCONFIGURED,
                "the libcurl in this process is not built on OpenSSL 3, so sandhost cannot use it "
                "for TLS");
  }
  const bool verifies = SSL_CTX_get_verify_mode(route_.tls->context()) != SSL_VERIFY_NONE;
  set(CURLOPT_SSL_VERIFYPEER, verifies ? 1L : 0L);
  set(CURLOPT_SSL_VERIFYHOST, verifies ? 2L : 0L);
  // The route's context holds the trusted authorities, so libcurl need not load any.
  set(CURLOPT_CAINFO, static_cast<const char*>(nullptr));
  set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  set(CURLOPT_SSL_SESSIONID_CACHE, 0L);
  set(CURLOPT_SSL_CTX_FUNCTION, set_up_tls);
  set(CURLOPT_SSL_CTX_DATA, &route_);
}

std::string CurlTransfer::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK
             ? found->value
             : "";
}

bool CurlTransfer::run_until(const std::function<bool()>& is_satisfied, const Deadline& deadline,
                             Clock::duration at_most) {
  const auto start = Clock::now();
  // What arrived before a failure is still handed over, so `is_satisfied` is asked first.
  while (!is_satisfied() && !has_succeeded()) {
    if (result_) throw_failure();
    perform();
    if (result_ || is_satisfied()) continue;
    const Clock::duration waited = Clock::now() - start;
    if (waited >= at_most) {
      deadline.check();
      return false;
    }
    const auto wait =
        std::clamp<Clock::duration>(std::min(at_most - waited, deadline.left()), 0s, 1h);
    curl_waitfd cancel{deadline.cancel_fd(), CURL_WAIT_POLLIN, 0};
    curl_multi_poll(multi_.get(), &cancel, cancel.fd < 0 ? 0 : 1,
                    std::chrono::ceil<std::chrono::milliseconds>(wait).count(), nullptr);
    deadline.check();
  }
  return true;
}

void CurlTransfer::perform() {
  int count = 0;
  if (const CURLMcode code = curl_multi_perform(multi_.get(), &count); code != CURLM_OK)
    throw Error(SANDHOST_UNAVAILABLE, std::string("libcurl failed: ") + curl_multi_strerror(code));
  if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) result_ = done->data.result;
}

void CurlTransfer::throw_connect_failed(int error_number) const {
  const bool is_permanent = error_number == EACCES || error_number == ENAMETOOLONG;
  throw ConnectFailed(is_permanent ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
                      "cannot connect to " + route_.first_hop().url + ": " +
                          std::generic_category().message(error_number) + route_.proxy_advice());
}

void CurlTransfer::throw_failure() const {
  const std::string& server = route_.address.url;
  const std::string detail = error_text_[0] ? error_text_.data() : curl_easy_strerror(*result_);
  const auto cut = [&](const std::string& suffix) {
    return ConnectionCut(SANDHOST_UNAVAILABLE, server + " closed the connection" + suffix);
  };
  if (const long status = info<long>(CURLINFO_HTTP_CONNECTCODE);
      status >= 300 && send_attempts_ == 0) {
    const std::string what =
        "the proxy " + route_.first_hop().url + " answered " + std::to_string(status);
    if (status != 407) throw Error(SANDHOST_UNAVAILABLE, what + route_.proxy_advice());
    throw Error(SANDHOST_MISCONFIGURED, what + "; put the right USER:PASSWORD@ in its URL");
  }
  switch (*result_) {
    case CURLE_PROXY:
      throw Error(SANDHOST_UNAVAILABLE, "the proxy " + route_.first_hop().url +
                                            " failed: " + detail + route_.proxy_advice());
    case CURLE_GOT_NOTHING:
    case CURLE_ABORTED_BY_CALLBACK: throw cut("");
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR: throw cut(": " + detail);
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
      // If the request went out, the failure is of the connection that was meant for a resend.
      if (send_attempts_ > 0) throw cut("");
      throw_setup_failure(detail);
    default: throw Error(SANDHOST_UNAVAILABLE, server + " gave a bad answer: " + detail);
  }
}

void CurlTransfer::throw_setup_failure(const std::string& detail) const {
  if (result_ == CURLE_PEER_FAILED_VERIFICATION) route_.throw_untrusted(detail);
  if (result_ == CURLE_SSL_CONNECT_ERROR) route_.throw_handshake_failed(": " + detail);
  if (result_ == CURLE_OPERATION_TIMEDOUT) throw_connect_failed(ETIMEDOUT);
  if (result_ == CURLE_COULDNT_CONNECT) {
    const long error_number = info<long>(CURLINFO_OS_ERRNO);
    throw_connect_failed(error_number ? error_number : EHOSTUNREACH);
  }
  // libcurl reports a socket's path that is too long as a failed look-up.
  if (route_.address.is_unix()) throw_connect_failed(ENAMETOOLONG);
  throw Error(SANDHOST_UNAVAILABLE,
              "cannot find " + route_.first_hop().url + ": " + detail + route_.proxy_advice());
}

}  // namespace sandhost::bundled

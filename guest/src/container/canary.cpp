#include "container/canary.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "base/error.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

// A network policy that drops packets gives no answer, so silence for this long counts as closed.
constexpr int kConnectTimeoutMs = 500;
// Some network plugins apply their policy a moment after the sandbox starts, so the check is
// repeated.
constexpr int kTries = 10;
constexpr int kPauseMs = 300;

template <class SocketAddress>
bool can_reach(int family, const SocketAddress& address) {
  const Fd socket(check(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    return true;
  }
  pollfd answer{socket.get(), POLLOUT, 0};
  return errno == EINPROGRESS && ::poll(&answer, 1, kConnectTimeoutMs) == 1 &&
         answer.revents == POLLOUT;
}

}  // namespace

std::string check_canary(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  const uint64_t number = to_number(address.substr(colon + 1));
  const uint16_t port = htons(static_cast<uint16_t>(number));
  sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = port};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = port};
  const bool is_ipv4 = ::inet_pton(AF_INET, host.c_str(), &ipv4.sin_addr) == 1;
  if (number == 0 || number > UINT16_MAX ||
      (!is_ipv4 && ::inet_pton(AF_INET6, host.c_str(), &ipv6.sin6_addr) != 1)) {
    return "the canary " + in_quotes(address) + " is not an IP address and a port";
  }
  for (int tries = 0; tries < kTries; ++tries) {
    if (!(is_ipv4 ? can_reach(AF_INET, ipv4) : can_reach(AF_INET6, ipv6))) return {};
    ::poll(nullptr, 0, kPauseMs);
  }
  return "the sandbox can reach the canary " + address +
         ", so its network is open. Enforce a deny-all network policy, or accept this with "
         "`network: unenforced` in the backend's options";
}

}  // namespace sandhost::guest

#include "container/canary.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/error.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

// A network policy that drops packets gives no answer, so silence counts as closed. Each address is
// tried once in every step, so that one lost packet does not count.
constexpr int kSteps = 3;
constexpr int kStepMs = 170;
// Some network plugins apply their policy a moment after the sandbox starts, so the check is
// repeated.
constexpr int kTries = 10;
constexpr int kPauseMs = 300;

struct Canary {
  // Returns false unless `written` is IP:PORT.
  bool parse(const std::string& written) {
    text = written;
    const size_t colon = text.rfind(':');
    std::string host = text.substr(0, colon);
    std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
    const uint64_t port = to_number(text.substr(colon + 1));
    ipv4.sin_port = ipv6.sin6_port = htons(static_cast<uint16_t>(port));
    is_ipv4 = ::inet_pton(AF_INET, host.c_str(), &ipv4.sin_addr) == 1;
    return port != 0 && port <= UINT16_MAX &&
           (is_ipv4 || ::inet_pton(AF_INET6, host.c_str(), &ipv6.sin6_addr) == 1);
  }

  // Starts to connect. Returns no socket if that is denied at once, and throws if the guest only
  // lacks the means to try.
  Fd dial() const {
    Fd socket(
        ::socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const auto* address = is_ipv4 ? reinterpret_cast<const sockaddr*>(&ipv4)
                                  : reinterpret_cast<const sockaddr*>(&ipv6);
    if (socket && (::connect(socket.get(), address, is_ipv4 ? sizeof ipv4 : sizeof ipv6) == 0 ||
                   errno == EINPROGRESS))
      return socket;
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
      fail("the canary " + text);
    return {};
  }

  std::string text;
  bool is_ipv4 = false;
  sockaddr_in ipv4{.sin_family = AF_INET};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6};
};

// Returns a canary that accepts a connection, or null if each one is refused or stays silent.
const Canary* find_reachable(const std::vector<Canary>& canaries) {
  std::vector<Fd> sockets;
  std::vector<pollfd> answers;
  for (int step = 0; step < kSteps; ++step) {
    size_t pending = 0;
    for (const Canary& canary : canaries) {
      sockets.push_back(canary.dial());
      answers.push_back({sockets.back().get(), POLLOUT, 0});
    }
    for (const pollfd& answer : answers) pending += answer.fd >= 0 ? 1 : 0;
    while (pending > 0 && check(::poll(answers.data(), answers.size(), kStepMs), "poll") > 0) {
      for (size_t i = 0; i < answers.size(); ++i) {
        if (answers[i].revents == 0) continue;
        if (answers[i].revents == POLLOUT) return &canaries[i % canaries.size()];
        answers[i].fd = -1;
        --pending;
      }
    }
    if (pending == 0) break;
  }
  return nullptr;
}

}  // namespace

std::string check_canary(const std::string& addresses) {
  std::vector<Canary> canaries;
  for (const std::string& address : split(addresses, ',')) {
    if (!canaries.emplace_back().parse(address))
      return "the canary " + in_quotes(address) + " is not an IP address and a port";
  }
  if (canaries.empty())
    return "the canary " + in_quotes(addresses) + " is not an IP address and a port";
  const Canary* reached = nullptr;
  for (int tries = 0; tries < kTries; ++tries) {
    reached = find_reachable(canaries);
    if (!reached) return {};
    ::poll(nullptr, 0, kPauseMs);
  }
  return "the sandbox can reach the canary " + reached->text +
         ", so its network is open. Enforce a deny-all network policy, or accept this with "
         "`network: unenforced` in the backend's options";
}

}  // namespace sandhost::guest

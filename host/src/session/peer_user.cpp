// TCP has no SO_PEERCRED, so the peer's socket is looked up in the kernel's table.
#include "session/peer_user.hpp"

#ifdef __linux__
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <fmt/core.h>

#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::detail {
namespace {

constexpr Duration kSearchTimeout = 10s;

// A socket's row in the kernel's table.
struct SocketRow {
  unsigned state = 0;
  uid_t user = 0;
  uint64_t inode = 0;

  // A socket that was closed has no inode, and shows root as its user. In any other state, the row
  // is of a listener or of a later connection from the same port.
  bool is_open_connection() const {
    return inode != 0 &&
           (state == TCP_ESTABLISHED || state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2);
  }
};

// Asks the kernel for the peer's row, which does not block. An IPv6 socket with an IPv4-mapped
// address is found too.
std::optional<SocketRow> ask_sock_diag(const sockaddr_in& peer, const sockaddr_in& own) {
  // A socket that is bound to a device is found only by that device's index.
  constexpr uint32_t kLoopbackIndex = 1;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = AF_INET;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.id = {.idiag_sport = peer.sin_port,
                     .idiag_dport = own.sin_port,
                     .idiag_src = {peer.sin_addr.s_addr},
                     .idiag_dst = {own.sin_addr.s_addr},
                     .idiag_if = kLoopbackIndex,
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  // The kernel has answered by the time that `send` returns.
  const Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel || ::send(kernel.get(), &request, sizeof request, 0) < 0 ||
      ::recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) != ssize_t{sizeof answer} ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return SocketRow{answer.body.idiag_state, answer.body.idiag_uid, answer.body.idiag_inode};
}

// Searches the whole table, which is slow. It is needed on kernels that have no sock_diag.
std::optional<SocketRow> search_proc_net(const sockaddr_in& peer, const sockaddr_in& own) {
  assert_not_on_loop();
  constexpr size_t kLocal = 1, kRemote = 2, kState = 3, kUser = 7, kInode = 9;
  for (const bool is_mapped : {false, true}) {
    const auto as_listed = [&](const sockaddr_in& address) {
      return (is_mapped ? fmt::format("{:024X}", htonl(0xFFFF)) : "") +
             fmt::format("{:08X}:{:04X}", address.sin_addr.s_addr, ntohs(address.sin_port));
    };
    const std::string local = as_listed(peer);
    const std::string remote = as_listed(own);
    std::ifstream table(is_mapped ? "/proc/net/tcp6" : "/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
      if (line.find(local) == std::string::npos) continue;
      std::istringstream words(line);
      const std::vector<std::string> row(std::istream_iterator<std::string>(words), {});
      if (row.size() <= kInode || row[kLocal] != local || row[kRemote] != remote) continue;
      const SocketRow found{static_cast<unsigned>(std::stoul(row[kState], nullptr, 16)),
                            static_cast<uid_t>(std::stoul(row[kUser])), std::stoull(row[kInode])};
      if (found.is_open_connection()) return found;
    }
  }
  return std::nullopt;
}

}  // namespace

Task<std::optional<uid_t>> peer_user(Runtime& runtime, int connection) {
  sockaddr_in peer{};
  sockaddr_in own{};
  const auto read_address = [&](auto getter, sockaddr_in& address) {
    socklen_t length = sizeof address;
    return getter(connection, reinterpret_cast<sockaddr*>(&address), &length) == 0;
  };
  if (!read_address(::getpeername, peer) || !read_address(::getsockname, own))
    co_return std::nullopt;
  std::optional<SocketRow> row = ask_sock_diag(peer, own);
  if (!row) {
    const auto search = [peer, own](CancelToken&) { return search_proc_net(peer, own); };
    auto pending = runtime.blocking.start(runtime.io_lane, search);
    const bool is_done = co_await pending.wait(runtime.loop, runtime.loop.now() + kSearchTimeout);
    if (is_done) row = pending.take();
  }
  // If this end is still connected, no other connection can have taken the same two ports.
  if (!row || !row->is_open_connection() || !read_address(::getpeername, peer))
    co_return std::nullopt;
  co_return row->user;
}

}  // namespace sandhost::detail
#else
namespace sandhost::detail {

Task<std::optional<uid_t>> peer_user(Runtime& /*runtime*/, int /*connection*/) {
  co_return std::nullopt;
}

}  // namespace sandhost::detail
#endif

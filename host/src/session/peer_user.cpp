// TCP does not carry a peer's credentials, so the peer's socket is looked up in the kernel's table.
#include "session/peer_user.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "posix/portability.hpp"

namespace sandhost::detail {
namespace {

constexpr Duration kSearchTimeout = 10s;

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
  std::optional<TcpEnd> end = look_up_tcp_end(peer, own);
  if (!end) {
    const auto search = [peer, own](CancelToken&) { return search_for_tcp_end(peer, own); };
    auto pending = runtime.blocking.start(runtime.io_lane, search);
    const bool is_done = co_await pending.wait(runtime.loop, runtime.loop.now() + kSearchTimeout);
    if (is_done) end = pending.take();
  }
  // If this end is still connected, no other connection can have taken the same two ports.
  if (!end || !end->is_connected || !read_address(::getpeername, peer)) co_return std::nullopt;
  co_return end->user;
}

}  // namespace sandhost::detail

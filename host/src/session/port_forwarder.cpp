#include "session/port_forwarder.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "posix/portability.hpp"
#include "runtime/scope_exit.hpp"
#include "session/peer_user.hpp"

namespace sandhost::detail {

// The state that a forwarder shares with its connections, which may outlive it.
struct ForwardedPort {
  Runtime& runtime;
  std::shared_ptr<RunningSandbox> sandbox;
  uint16_t inner_port;
  uint16_t outer_port;
  unsigned connections = 0;
  bool has_refused = false;
};

namespace {

// Further connections wait in the listener's backlog.
constexpr unsigned kMaxForwardedConnections = 256;
constexpr size_t kReadBytes = 65536;
constexpr Duration kAcceptRetryDelay = 50ms;
// Once the sandbox's end has closed, a client has this long to take the last of the data.
constexpr Duration kDrainTimeout = 30s;

Fd listen_on_loopback() {
  Fd listener = open_stream_socket(AF_INET, O_NONBLOCK);
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (!listener ||
      ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ||
      ::listen(listener.get(), SOMAXCONN) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on 127.0.0.1");
  }
  return listener;
}

// Copies bytes both ways between an accepted socket and a `connect` job.
class ForwardedConnection {
 public:
  ForwardedConnection(Loop& loop, GuestLink& link, uint16_t port, Fd socket)
      : link_(link),
        socket_(std::move(socket)),
        waker_(loop),
        watch_(
            loop, socket_.get(), [this] { waker_.wake(); }, [this] { waker_.wake(); }),
        channel_(link, waker_, Type::connect, protocol::encode(uint32_t{port}),
                 [this](const protocol::Frame& frame) {
                   if (frame.type != Type::out || to_client_.size() > 2 * protocol::kWindowBytes) {
                     throw protocol::ProtocolError("an unexpected frame");
                   }
                   to_client_.append(frame.payload);
                   waker_.wake();
                 }) {}

  Task<> run() {
    auto deadline = kNever;
    while (link_.is_open() && send_to_client() && Clock::now() < deadline) {
      if (channel_.is_over() && to_client_.empty()) break;
      if (channel_.is_over()) deadline = std::min(deadline, Clock::now() + kDrainTimeout);
      send_to_guest();
      co_await waker_.sleep_until(deadline);
    }
  }

 private:
  // Returns false if the client has gone.
  bool send_to_client() {
    if (to_client_.empty()) return true;
    const ssize_t count = send_some(socket_.get(), to_client_.bytes());
    if (count < 0 && errno != EAGAIN) return false;
    const auto sent = static_cast<size_t>(std::max<ssize_t>(count, 0));
    to_client_.consume(sent);
    channel_.acknowledge(sent);
    if (!to_client_.empty()) watch_.want_write();
    return true;
  }

  void send_to_guest() {
    if (to_guest_.empty() && client_is_sending_) {
      const ssize_t count =
          ::recv(socket_.get(), to_guest_.room(kReadBytes).data(), kReadBytes, MSG_DONTWAIT);
      client_is_sending_ = count > 0 || (count < 0 && errno == EAGAIN);
      if (count > 0) to_guest_.commit(static_cast<size_t>(count));
      if (!client_is_sending_) channel_.send(count == 0 ? Type::input_end : Type::stop);
    }
    to_guest_.consume(channel_.send_input(to_guest_.bytes()));
    if (to_guest_.empty() && client_is_sending_) watch_.want_read();
  }

  GuestLink& link_;
  Fd socket_;
  Waker waker_;
  FdWatcher watch_;
  protocol::Buffer to_client_;
  protocol::Buffer to_guest_;
  bool client_is_sending_ = true;
  Channel channel_;
};

void refuse_connection(ForwardedPort& forwarded, Fd socket) {
  // The connection is reset, because a plain close could be mistaken for an empty answer.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  // Only the first refusal is a warning, so that another user cannot fill the log.
  forwarded.runtime.log(
      std::exchange(forwarded.has_refused, true) ? LogLevel::debug : LogLevel::warning,
      "forwarded port {} refused a connection that was another user's, or was closed "
      "before its user could be known",
      forwarded.outer_port);
}

Task<> forward_connection(std::shared_ptr<ForwardedPort> forwarded, Fd socket) {
  ++forwarded->connections;
  const ScopeExit uncount([&] { --forwarded->connections; });
  const std::optional<uid_t> user = co_await peer_user(forwarded->runtime, socket.get());
  if (user != ::geteuid()) co_return refuse_connection(*forwarded, std::move(socket));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ForwardedConnection connection(forwarded->runtime.loop, forwarded->sandbox->link(),
                                 forwarded->inner_port, std::move(socket));
  co_await connection.run();
}

uint16_t local_port(const Fd& socket) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin_port);
}

}  // namespace

PortForwarder::PortForwarder(Runtime& runtime, std::shared_ptr<RunningSandbox> sandbox,
                             uint16_t inner_port)
    : listener_(listen_on_loopback()),
      shared_(std::make_shared<ForwardedPort>(
          ForwardedPort{runtime, std::move(sandbox), inner_port, local_port(listener_)})),
      watch_(runtime.loop, listener_.get(), [this] { accept(); }, {}),
      retry_(runtime.loop, [this] { accept(); }) {
  watch_.want_read();
}

uint16_t PortForwarder::port() const {
  return shared_->outer_port;
}

void PortForwarder::accept() {
  const bool has_room = shared_->connections < kMaxForwardedConnections;
  Fd socket = has_room ? accept_connection(listener_.get()) : Fd();
  if (!socket && (!has_room || errno != EAGAIN))
    return retry_.set(Clock::now() + kAcceptRetryDelay);
  if (socket) shared_->runtime.spawn(forward_connection(shared_, std::move(socket)));
  watch_.want_read();
}

}  // namespace sandhost::detail

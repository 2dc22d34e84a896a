// The `connect` job relays between its channel and a TCP port on the sandbox's loopback.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "base/poller.hpp"
#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "posix/fd.hpp"
#include "protocol/protocol.hpp"
#include "stream/input_forwarder.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

template <class SocketAddress>
Fd connect_loopback(int family, const SocketAddress& address) {
  Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // On loopback, connect() blocks only when the listener's backlog is full, so a short timeout is
  // enough.
  const timeval timeout{1, 0};
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
    return Fd();
  }
  return non_blocking(std::move(socket));
}

class ConnectJob : public GuestJob {
 public:
  ConnectJob(SandboxState& sandbox, const JobChannel& channel, uint32_t port)
      : GuestJob(sandbox, channel) {
    const uint16_t wire_port = htons(static_cast<uint16_t>(port));
    socket_ = connect_loopback(AF_INET, sockaddr_in{.sin_family = AF_INET,
                                                    .sin_port = wire_port,
                                                    .sin_addr = {htonl(INADDR_LOOPBACK)}});
    if (!socket_) {
      socket_ = connect_loopback(AF_INET6, sockaddr_in6{.sin6_family = AF_INET6,
                                                        .sin6_port = wire_port,
                                                        .sin6_addr = in6addr_loopback});
    }
    if (!socket_) {
      throw JobError(ErrorCode::connection_refused,
                     "nothing in the sandbox accepts connections on port " + std::to_string(port));
    }
  }

  void watch(Poller& poller) const override {
    forwarder_.watch(poller, socket_);
    if (channel_.has_room()) poller.want_read(socket_);
  }

  void step(const Poller& poller) override {
    if (forwarder_.flush(socket_, channel_)) ::shutdown(socket_.get(), SHUT_WR);
    if (poller.ready(socket_)) channel_.relay(Type::out, socket_);
    if (!socket_) channel_.end();
  }

  void input(std::string_view bytes) override { forwarder_.add(bytes); }
  void input_end() override { forwarder_.end(); }

 private:
  Fd socket_;
  InputForwarder forwarder_;
};

}  // namespace

JobPtr start_connect(SandboxState& sandbox, const JobChannel& channel, uint32_t port) {
  return std::make_unique<ConnectJob>(sandbox, channel, port);
}

}  // namespace sandhost::guest

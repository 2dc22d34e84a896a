// Joins a channel to a TCP port on the sandbox's loopback.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "jobs/job.hpp"

namespace sandhost::guest {
namespace {

template <class Address>
Fd dial(int family, const Address& address) {
  Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // On loopback, connect() waits only when the listener's backlog is full.
  const timeval patience{1, 0};
  const int on = 1;
  ::setsockopt(*socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  ::setsockopt(*socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::connect(*socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
    return Fd();
  }
  return non_blocking(std::move(socket));
}

class ConnectJob : public Job {
 public:
  ConnectJob(Sandbox& sandbox, const Channel& channel, uint32_t port) : Job(sandbox, channel) {
    const uint16_t wire_port = htons(static_cast<uint16_t>(port));
    socket_ = dial(AF_INET, sockaddr_in{.sin_family = AF_INET,
                                        .sin_port = wire_port,
                                        .sin_addr = {htonl(INADDR_LOOPBACK)}});
    if (!socket_) {
      socket_ = dial(AF_INET6, sockaddr_in6{.sin6_family = AF_INET6,
                                            .sin6_port = wire_port,
                                            .sin6_addr = in6addr_loopback});
    }
    if (!socket_) {
      throw Failure("ConnectionRefused",
                    "nothing in the sandbox accepts connections on port " + std::to_string(port));
    }
  }

  void watch(Poller& poller) const override {
    feed_.watch(poller, socket_);
    if (channel_.has_room()) poller.want_read(socket_);
  }

  void step(const Poller& poller) override {
    if (feed_.flush(socket_, channel_)) ::shutdown(*socket_, SHUT_WR);
    if (poller.ready(socket_)) channel_.relay(Type::out, socket_);
    if (!socket_) channel_.end();
  }

  void input(std::string_view bytes) override { feed_.add(bytes); }
  void input_end() override { feed_.end(); }

 private:
  Fd socket_;
  InputFeed feed_;
};

}  // namespace

JobPtr start_connect(Sandbox& sandbox, const Channel& channel, uint32_t port) {
  return std::make_unique<ConnectJob>(sandbox, channel, port);
}

}  // namespace sandhost::guest

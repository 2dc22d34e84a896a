#include "proxy/socket_stream.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "posix/portability.hpp"

namespace sandhost::detail {
namespace {

// The message is the bare reason, because the response to the sandbox gives the context.
[[noreturn]] void throw_socket_error(int number) {
  throw std::runtime_error(std::generic_category().message(number));
}

Fd begin_connecting(const IpAddress& address, uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, &address.bytes.at(sizeof v6.sin6_addr - sizeof v4.sin_addr),
              sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
  Fd socket = open_stream_socket(address.is_v4() ? AF_INET : AF_INET6, O_NONBLOCK);
  if (!socket) throw_socket_error(errno);
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const int result = address.is_v4()
                         ? ::connect(socket.get(), reinterpret_cast<sockaddr*>(&v4), sizeof v4)
                         : ::connect(socket.get(), reinterpret_cast<sockaddr*>(&v6), sizeof v6);
  if (result < 0 && errno != EINPROGRESS) throw_socket_error(errno);
  return socket;
}

}  // namespace

SocketStream::SocketStream(Loop& loop, Waker& waker, const IpAddress& address, uint16_t port)
    : socket_(begin_connecting(address, port)),
      watcher_(loop, socket_.get(), [&waker] { waker.wake(); }, [&waker] { waker.wake(); }) {}

bool SocketStream::is_connected() {
  pollfd state{socket_.get(), POLLOUT, 0};
  if (::poll(&state, 1, 0) == 0) {
    watcher_.want_write();
    return false;
  }
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) throw_socket_error(error);
  return true;
}

size_t SocketStream::read(std::span<char> buffer) {
  const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno != EAGAIN) throw_socket_error(errno);
  if (count < 0) watcher_.want_read();
  has_ended_ = count == 0;
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

size_t SocketStream::write(std::string_view bytes) {
  const ssize_t count = send_some(socket_.get(), bytes);
  if (count < 0 && errno != EAGAIN) throw_socket_error(errno);
  if (count < 0) watcher_.want_write();
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

void SocketStream::end_writing() {
  ::shutdown(socket_.get(), SHUT_WR);
}

}  // namespace sandhost::detail

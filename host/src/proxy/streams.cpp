#include "proxy/streams.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxBinaries = 64;

[[noreturn]] void fail(int number) {
  throw std::runtime_error(std::generic_category().message(number));
}

Fd begin_connecting(const IpAddress& address, uint16_t port) {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&four.sin_addr, &address.bytes.at(sizeof six.sin6_addr - sizeof four.sin_addr),
              sizeof four.sin_addr);
  std::memcpy(&six.sin6_addr, address.bytes.data(), sizeof six.sin6_addr);
  Fd socket(::socket(address.is_v4() ? AF_INET : AF_INET6,
                     SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) fail(errno);
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const int result = address.is_v4()
                         ? ::connect(socket.get(), reinterpret_cast<sockaddr*>(&four), sizeof four)
                         : ::connect(socket.get(), reinterpret_cast<sockaddr*>(&six), sizeof six);
  if (result < 0 && errno != EINPROGRESS) fail(errno);
  return socket;
}

}  // namespace

GuestStream::GuestStream(GuestLink& link, Waker& waker)
    : waker_(waker), channel_(link, waker, Type::accept, {}, [this](const protocol::Frame& frame) {
        take(frame);
      }) {}

void GuestStream::take(const protocol::Frame& frame) {
  if (frame.type == Type::peer && !binaries) {
    binaries = protocol::decode<Strings>(frame.payload);
    binaries->resize(std::min(binaries->size(), kMaxBinaries));
    for (std::string& each : *binaries) each.resize(std::min(each.size(), protocol::kMaxPathBytes));
  } else if (frame.type == Type::owner) {
    job = protocol::decode<uint32_t>(frame.payload);
  } else if (frame.type == Type::out && binaries &&
             incoming_.size() + frame.payload.size() <= 2 * protocol::kWindowBytes) {
    incoming_.append(frame.payload);
    has_heard_end_ |= frame.payload.empty();
  } else {
    throw protocol::Malformed("an unexpected frame");
  }
  waker_.wake();
}

size_t GuestStream::read(std::span<char> room) {
  const size_t count = incoming_.bytes().copy(room.data(), room.size());
  incoming_.consume(count);
  const size_t repeated = std::min(count, read_again_);
  read_again_ -= repeated;
  channel_.acknowledge(count - repeated);
  return count;
}

void GuestStream::unread(std::string_view bytes) {
  protocol::Buffer whole;
  whole.append(bytes);
  whole.append(incoming_.bytes());
  incoming_ = std::move(whole);
  read_again_ += bytes.size();
}

// Gathered, so that many TLS records share a frame.
size_t GuestStream::write(std::string_view bytes) {
  if (is_gone()) throw std::runtime_error("the program closed its connection");
  if (outgoing_.size() + bytes.size() > protocol::kChunkBytes && !flush()) return 0;
  outgoing_.append(bytes);
  return bytes.size();
}

bool GuestStream::flush() {
  outgoing_.consume(channel_.send_input(outgoing_.bytes()));
  if (outgoing_.empty() && std::exchange(wants_end_, false)) channel_.send(Type::input_end);
  return outgoing_.empty();
}

SocketStream::SocketStream(Loop& loop, Waker& waker, const IpAddress& address, uint16_t port)
    : socket_(begin_connecting(address, port)),
      watch_(loop, socket_.get(), [&waker] { waker.wake(); }, [&waker] { waker.wake(); }) {}

bool SocketStream::is_connected() {
  pollfd state{socket_.get(), POLLOUT, 0};
  if (::poll(&state, 1, 0) == 0) {
    watch_.want_write();
    return false;
  }
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) fail(error);
  return true;
}

size_t SocketStream::read(std::span<char> room) {
  const ssize_t count = ::recv(socket_.get(), room.data(), room.size(), 0);
  if (count < 0 && errno != EAGAIN) fail(errno);
  if (count < 0) watch_.want_read();
  has_ended_ = count == 0;
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

size_t SocketStream::write(std::string_view bytes) {
  const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN) fail(errno);
  if (count < 0) watch_.want_write();
  return static_cast<size_t>(std::max<ssize_t>(count, 0));
}

}  // namespace sandhost::detail

#include "posix/fd.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "posix/error.hpp"
#include "posix/portability.hpp"

namespace sandhost::inline posix {

Pipe make_pipe(int flags) {
  std::array<int, 2> ends{};
  if (!open_pipe(ends, flags)) fail("pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

SocketPair make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (!open_socket_pair(ends, type)) fail("socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

SocketPair make_bulk_socket_pair() {
  // Linux doubles this size, as far as net.core.wmem_max allows, to a channel's whole window.
  constexpr int kSendBufferBytes = 1 << 20;
  SocketPair sockets = make_socket_pair(SOCK_STREAM);
  for (const int end : {sockets.near.get(), sockets.far.get()}) {
    ::setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes);
  }
  return sockets;
}

Fd non_blocking(Fd fd) {
  check(::fcntl(fd.get(), F_SETFL, O_NONBLOCK), "fcntl");
  return fd;
}

void write_all(int fd, std::string_view bytes, std::string_view subject) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    bytes.remove_prefix(static_cast<size_t>(check(count, subject)));
  }
}

std::string read_up_to(int fd, size_t max_bytes, std::string_view subject) {
  struct stat status{};
  check(::fstat(fd, &status), subject);
  std::string content;
  content.reserve(std::min(static_cast<size_t>(status.st_size), max_bytes));
  std::array<char, 65536> piece;
  while (content.size() < max_bytes) {
    const size_t wanted = std::min(piece.size(), max_bytes - content.size());
    const ssize_t count = check(::read(fd, piece.data(), wanted), subject);
    if (count == 0) break;
    content.append(piece.data(), static_cast<size_t>(count));
  }
  return content;
}

}  // namespace sandhost::inline posix

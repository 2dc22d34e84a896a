#include "posix/linux/socket_message.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace sandhost::inline posix {
namespace {

constexpr size_t kMaxFds = 16;

// A msghdr, with the buffers that it points to.
struct MessageHeader {
  explicit MessageHeader(const std::string_view bytes)
      : content{const_cast<char*>(bytes.data()), bytes.size()} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  iovec content;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

bool send_message(int socket, std::string_view bytes, const std::vector<int>& fds, int flags) {
  MessageHeader wrapped(bytes);
  const size_t fd_bytes = std::min(fds.size(), kMaxFds) * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&wrapped.header);
  *rights = {.cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  if (!fds.empty()) std::memcpy(CMSG_DATA(rights), fds.data(), fd_bytes);
  wrapped.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fd_bytes);
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &wrapped.header, flags | MSG_NOSIGNAL)) >= 0;
}

std::optional<SocketMessage> receive_message(int socket) {
  const auto peek = [&] {
    return TEMP_FAILURE_RETRY(::recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC));
  };
  ssize_t length = peek();
  // ECONNRESET means that the peer closed with a message unread. Its own messages can still be
  // read.
  if (length < 0 && errno == ECONNRESET) length = peek();
  if (length <= 0) return std::nullopt;
  std::string buffer(static_cast<size_t>(length), '\0');
  return receive_message(socket, buffer);
}

std::optional<SocketMessage> receive_message(int socket, std::span<char> buffer, int flags) {
  MessageHeader wrapped({buffer.data(), buffer.size()});
  const ssize_t length =
      TEMP_FAILURE_RETRY(::recvmsg(socket, &wrapped.header, flags | MSG_CMSG_CLOEXEC));
  if (length <= 0) return std::nullopt;
  SocketMessage message{std::string(buffer.data(), static_cast<size_t>(length)), {}};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&wrapped.header)) {
    std::vector<int> fds((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(rights), fds.size() * sizeof(int));
    for (const int fd : fds) message.fds.emplace_back(fd);
  }
  // Only some of the fds are of no use. A sandbox would start without some of its cgroups.
  if (wrapped.header.msg_flags & (MSG_CTRUNC | MSG_TRUNC)) message.fds.clear();
  return message;
}

}  // namespace sandhost::inline posix

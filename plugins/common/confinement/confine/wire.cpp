#include "common/confinement/confine/wire.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace sandhost::bundled::local {
namespace {

constexpr size_t kMaxFds = 16;

struct Envelope {
  explicit Envelope(const std::string_view bytes)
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
  Envelope envelope(bytes);
  const size_t fd_bytes = std::min(fds.size(), kMaxFds) * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  *rights = {.cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  if (!fds.empty()) std::memcpy(CMSG_DATA(rights), fds.data(), fd_bytes);
  envelope.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fd_bytes);
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, flags | MSG_NOSIGNAL)) >= 0;
}

bool send_answer(int socket, Answer answer, std::string_view why, int fd) {
  return send_message(socket, static_cast<char>(answer) + std::string(why),
                      fd < 0 ? std::vector<int>() : std::vector<int>{fd});
}

std::optional<Message> receive_message(int socket) {
  const auto peek = [&] {
    return TEMP_FAILURE_RETRY(::recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC));
  };
  ssize_t length = peek();
  // The far end left something unread. What it said before that is still to come.
  if (length < 0 && errno == ECONNRESET) length = peek();
  if (length <= 0) return std::nullopt;
  Message message{std::string(static_cast<size_t>(length), '\0'), {}};
  Envelope envelope(message.bytes);
  if (::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC) <= 0) return std::nullopt;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    std::vector<int> fds((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(rights), fds.size() * sizeof(int));
    for (const int fd : fds) message.fds.emplace_back(fd);
  }
  // A sandbox must not start with only some of its cgroups.
  if (envelope.header.msg_flags & MSG_CTRUNC) message.fds.clear();
  return message;
}

// The numbers, then strings that each begin with a letter that says whose they are.
std::string Order::encode() const {
  std::string bytes(reinterpret_cast<const char*>(&numbers), sizeof numbers);
  const auto add = [&](char tag, const Strings& strings) {
    for (const std::string& each : strings) bytes += tag + each + '\0';
  };
  add('w', {workspace});
  add('p', {program});
  add('a', arguments);
  add('e', environment);
  add('k', kept);
  return bytes;
}

Order Order::decode(std::string_view bytes) {
  Order order;
  bytes.copy(reinterpret_cast<char*>(&order.numbers), sizeof order.numbers);
  for (const std::string& each : split(bytes.substr(sizeof order.numbers), '\0')) {
    switch (each[0]) {
      case 'w': order.workspace = each.substr(1); break;
      case 'p': order.program = each.substr(1); break;
      case 'a': order.arguments.push_back(each.substr(1)); break;
      case 'e': order.environment.push_back(each.substr(1)); break;
      default: order.kept.push_back(each.substr(1));
    }
  }
  return order;
}

}  // namespace sandhost::bundled::local

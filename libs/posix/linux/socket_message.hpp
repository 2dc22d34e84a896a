// Sends and receives messages that carry fds, on Unix sockets that keep messages apart.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::inline posix {

// A received message, which owns the fds that came with it.
struct SocketMessage {
  std::string bytes;
  std::vector<Fd> fds;
};

// Sends `bytes` with copies of `fds`, which the caller keeps. `flags` are those of sendmsg. Returns
// false, with errno set, on failure.
bool send_message(int socket, std::string_view bytes, const std::vector<int>& fds, int flags = 0);

// Waits for the next message. Returns nothing if the peer has closed or the message is empty. If
// this process cannot take all of the message's fds, the message has none.
std::optional<SocketMessage> receive_message(int socket);

// Does the same in one system call, so that several processes can share the socket. A message that
// is longer than `buffer` is cut, and has no fds. `flags` are those of recvmsg.
std::optional<SocketMessage> receive_message(int socket, std::span<char> buffer, int flags = 0);

}  // namespace sandhost::inline posix

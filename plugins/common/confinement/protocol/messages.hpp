// The messages between a plugin and a fork server, which travel on SOCK_SEQPACKET sockets.
//
// A fork server is a process that makes a sandbox for each SpawnRequest. It is either a child of
// sandhost-local-helper or a template interpreter. It sends one reply when it is ready, and then
// one for each request, on a socket that comes with the request.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// The fd on which the helper and every fork server receive the plugin's messages.
inline constexpr int kRequestFd = 3;

// The first byte of a reply. After a failure, the rest of the reply is the reason.
enum class ReplyCode : char { ok = 'y', failed = 'n', namespaces_denied = 'd' };

// Thrown, on both sides of the socket, when the machine does not let this user make sandboxes from
// namespaces.
struct NamespacesDenied : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A received message, which owns the fds that came with it.
struct SocketMessage {
  std::string bytes;
  std::vector<Fd> fds;
};

// Sends `bytes` with copies of `fds`, which the caller keeps. `flags` are those of sendmsg. Returns
// false, with errno set, on failure.
bool send_message(int socket, std::string_view bytes, const std::vector<int>& fds, int flags = 0);

// Sends a reply, with a copy of `fd` unless it is negative. Returns false on failure.
bool send_reply(int socket, ReplyCode code, std::string_view reason = {}, int fd = -1);

// Waits for the next message. Returns nothing once the peer has closed. If this process cannot take
// all of the message's fds, the message has none.
std::optional<SocketMessage> receive_message(int socket);

}  // namespace sandhost::bundled::confinement

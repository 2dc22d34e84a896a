// The messages between a plugin and a fork server, which travel on SOCK_SEQPACKET sockets.
//
// A fork server is a process that makes a sandbox for each SpawnRequest. It is either a child of
// sandhost-local-helper or a template interpreter. It sends one reply when it is ready, and then
// one for each request, on a socket that comes with the request.
#pragma once

#include <stdexcept>
#include <string_view>

#include "posix/linux/socket_message.hpp"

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

// Sends a reply, with a copy of `fd` unless it is negative. Returns false on failure.
bool send_reply(int socket, ReplyCode code, std::string_view reason = {}, int fd = -1);

}  // namespace sandhost::bundled::confinement

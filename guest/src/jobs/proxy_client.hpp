// Finds which program made a connection to the proxy's port, for a policy's `binaries`.
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "jobs/sandbox_state.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

struct ProxyClient {
  // The process that holds the connection, or zero if none was found.
  pid_t pid = 0;
  // The executable of that process, then those of its ancestors. This is the payload of a `peer`
  // frame.
  Strings programs;
};

// Identifies the client whose connection comes from `address`. If several processes hold the
// socket, the one nearest the guest is the client, so that code gains nothing by passing the socket
// to a program that the policy trusts.
ProxyClient find_proxy_client(const sockaddr_in& address, const SandboxState& sandbox);

}  // namespace sandhost::guest

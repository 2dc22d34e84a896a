// The memory in socket buffers. The tables in /proc/net describe the sandbox only where it has a
// network namespace of its own.
#pragma once

#include "base/os.hpp"

namespace sandhost::guest {

// What a Unix socket can hold. The kernel tells only a socket's owner how full it is.
uint64_t full_socket_bytes();

struct NetworkUse {
  // What is queued on TCP and UDP sockets.
  uint64_t queued_bytes = 0;
  // Sockets of every other kind, even those that no process has open.
  uint64_t other_sockets = 0;
};
// Nothing if /proc/net cannot be read.
std::optional<NetworkUse> measure_network();

}  // namespace sandhost::guest

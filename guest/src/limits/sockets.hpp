// Measures the memory in socket buffers. The tables in /proc/net describe the sandbox only if it
// has a network namespace of its own.
#pragma once

#include <cstdint>
#include <optional>

namespace sandhost::guest {

// Returns the most that one Unix socket can hold. The kernel tells only a socket's owner how full
// it is, so the meter assumes that every such socket is full.
uint64_t full_socket_bytes();

struct NetworkUsage {
  // The bytes that are queued on TCP and UDP sockets.
  uint64_t queued_bytes = 0;
  // The number of sockets of every other kind, including those that no process has open.
  uint64_t other_sockets = 0;
};

// Returns the usage of the network namespace, or nothing if /proc/net cannot be read.
std::optional<NetworkUsage> measure_network();

}  // namespace sandhost::guest

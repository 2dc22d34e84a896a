// Finds out which user is at the other end of a local TCP connection.
#pragma once

#include <sys/types.h>

#include <optional>

#include "runtime/runtime.hpp"

namespace sandhost::detail {

// Returns the user who owns the other end of an accepted IPv4 connection on this machine. Returns
// nullopt if that cannot be known, as when that end has already been closed.
Task<std::optional<uid_t>> peer_user(Runtime& runtime, int connection);

}  // namespace sandhost::detail

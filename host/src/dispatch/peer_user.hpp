#pragma once

#include <sys/types.h>

#include <optional>

namespace sandhost::detail {

// The user who owns the other end of an accepted IPv4 connection on this machine. Returns nothing
// if that cannot be known, as when that end has already been closed.
std::optional<uid_t> peer_user(int connection);

}  // namespace sandhost::detail

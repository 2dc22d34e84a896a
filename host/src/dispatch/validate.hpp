// Checks an action's fields on the caller's thread, before the action reaches the loop.
#pragma once

#include "config/config.hpp"

namespace sandhost::detail {

// Throws Error for an action that is wrong whatever state the host is in. `client` is null for the
// host's owner.
void validate(const Action& action, const Config& config, const Client* client);

// Returns the size of the code, input and files that an action holds while it waits in a queue.
uint64_t bulk_bytes(const Action& action);

}  // namespace sandhost::detail

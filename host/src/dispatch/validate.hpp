#pragma once

#include "config/config.hpp"

namespace sandhost::detail {

// Throws Error for an action that is wrong whatever state the host is in.
void validate(const Action& action, const Config& config, const Client* client);

// The size of the code, input and files that an action holds while it waits in a queue.
uint64_t bulk_bytes(const Action& action);

}  // namespace sandhost::detail

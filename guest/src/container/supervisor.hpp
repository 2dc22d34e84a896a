// Implements --supervise and --scratch, for a guest that shares its machine with its user's own
// processes and files.
#pragma once

#include "base/options.hpp"

namespace sandhost::guest {

// Returns only in the process that must serve the host, which has no children and leads a new
// session. The calling process exits once all that the code has left is gone. Throws
// std::system_error.
void fork_under_supervisor(const GuestOptions& options);

}  // namespace sandhost::guest

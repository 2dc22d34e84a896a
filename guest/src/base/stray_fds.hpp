// Closes the fds that an engine has leaked to the guest, so that code cannot get them.
#pragma once

#include "base/options.hpp"

namespace sandhost::guest {

// Closes every fd but the standard streams and those that a flag in `options` names.
void close_stray_fds(const GuestOptions& options);

}  // namespace sandhost::guest

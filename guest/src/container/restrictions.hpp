// Restricts the guest itself as its flags ask, before it serves any job.
#pragma once

#include "base/options.hpp"

namespace sandhost::guest {

// Applies --workspace, --processes and --seal to the guest, and so to every process that it starts.
// Throws if one of them cannot be applied.
void apply_restrictions(const GuestOptions& options);

// Applies --link. A sandbox is still of use without the link, so a failure is ignored.
void link_to_workspace(const GuestOptions& options);

}  // namespace sandhost::guest

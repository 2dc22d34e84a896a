#pragma once

#include "base/options.hpp"

namespace sandhost::guest {

// Applies --workspace, --processes and --seal, to the guest and so to all that it starts.
void apply_restrictions(const Options& options);

}  // namespace sandhost::guest

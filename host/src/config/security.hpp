// Reads the parts of the config that govern what leaves a sandbox.
#pragma once

#include "config/config.hpp"
#include "document/document.hpp"

namespace sandhost::detail {

// Fills `config` from the keys `policy`, `credentials`, `egress` and `audit_log` of `root`, which
// has passed the config's schema. This reads the policy's file, but no secret. Throws Error.
void read_security(const Node& root, Config& config);

}  // namespace sandhost::detail

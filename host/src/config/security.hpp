// Reads the parts of the config that govern what leaves a sandbox.
#pragma once

#include "config/config.hpp"
#include "document/document.hpp"

namespace sandhost::detail {

// Fills `config` from the keys `policy`, `credentials`, `egress` and `audit_log` of `root`, which
// has passed the config's schema, and gives each of its backends a policy and credentials. This
// reads the policies' files, but no secret.
void read_security(const Node& root, Config& config, Faults& faults);

}  // namespace sandhost::detail

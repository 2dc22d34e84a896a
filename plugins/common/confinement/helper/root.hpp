#pragma once

#include <stdexcept>

#include "common/confinement/helper/plan.hpp"

namespace sandhost::bundled::local {

// The machine does not let this user build sandboxes from namespaces.
struct NamespacesDenied : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Builds the read-only root that all of a backend's sandboxes share, and moves into it. The process
// must be the first in new user, mount and pid namespaces.
void enter_root(const Plan& plan);

}  // namespace sandhost::bundled::local

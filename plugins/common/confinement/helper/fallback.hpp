#pragma once

#include "common/confinement/helper/plan.hpp"

namespace sandhost::bundled::local {

// Carries out orders with Landlock and seccomp alone, until their socket closes.
void serve_without_namespaces(const Plan& plan, const Fd& guest);

}  // namespace sandhost::bundled::local

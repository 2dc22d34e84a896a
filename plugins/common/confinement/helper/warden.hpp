// The process that stands outside one sandbox that has no namespaces. It starts the guest, answers
// for the calls that Landlock does not cover, and at the end kills and removes everything.
#pragma once

#include "common/confinement/confine/wire.hpp"
#include "common/confinement/helper/plan.hpp"

namespace sandhost::bundled::local {

// SIGTERM asks a warden to end its sandbox, and must never end the warden first.
void block_warden_signals();
void run_warden(const Plan& plan, const Fd& guest, Order order, Message& message);

}  // namespace sandhost::bundled::local

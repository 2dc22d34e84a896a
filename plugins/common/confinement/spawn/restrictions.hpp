// Steps that confine the calling process and its future children for good. Each one throws
// std::system_error.
#pragma once

#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/protocol/spawn_request.hpp"

namespace sandhost::bundled::confinement {

// Maps kSandboxId to the given ids, as the only user and group of the user namespace that this
// process has just entered.
void map_own_user(unsigned outer_uid, unsigned outer_gid);

// Joins each cgroup whose fd came with the request in `message`.
void join_cgroups(const SocketMessage& message, const SpawnOptions& options);

// Runs this process only on the CPUs that it is shown. Unlike the other steps, this can be undone.
void pin_to_shown_cpus(const SpawnOptions& options);

// Applies the request's resource limits and CPU pinning.
void apply_limits(const SpawnOptions& options);

// Drops every capability.
void drop_capabilities();

}  // namespace sandhost::bundled::confinement

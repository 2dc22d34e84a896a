// The supervisor is the process that stands outside one sandbox that has no namespaces. It starts
// the guest, answers for the system calls that Landlock does not cover, and at the end kills the
// sandbox's processes and removes its files.
#pragma once

#include "common/confinement/fallback/fallback_files.hpp"
#include "common/confinement/protocol/helper_config.hpp"
#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/protocol/spawn_request.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Blocks the signals that a supervisor reads from a signalfd. Call it straight after the fork, so
// that SIGTERM, which asks a supervisor to end its sandbox, cannot end the supervisor first.
void block_supervisor_signals();

// Makes the sandbox that `request` describes, sends the reply, and returns once the sandbox is
// gone. `message` is the one that carried the request, and its fds are closed after the reply.
void run_supervisor(const HelperConfig& config, const FallbackFiles& files, SpawnRequest request,
                    SocketMessage& message);

}  // namespace sandhost::bundled::confinement

// Confines a supervisor's child with Landlock and seccomp, and turns it into the guest.
#pragma once

#include <string>

#include "common/confinement/fallback/fallback_files.hpp"
#include "common/confinement/protocol/helper_config.hpp"
#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/protocol/spawn_request.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Confines this process to the PrivateFolder at `home`, and executes the guest. The process exits
// if that fails.
//
// If the request has a process limit, it first waits for a message on the socket `supervisor`,
// which says that tracing has begun. It sends the seccomp listener on that socket, and after that
// only a failure.
[[noreturn]] void exec_confined_guest(const HelperConfig& config, const FallbackFiles& files,
                                      SpawnRequest request, const SocketMessage& message,
                                      const std::string& home, const Fd& supervisor);

}  // namespace sandhost::bundled::confinement

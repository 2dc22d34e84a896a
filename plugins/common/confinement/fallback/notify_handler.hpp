// Answers the seccomp notifications of a sandbox that has no namespaces.
#pragma once

#include <sys/types.h>

#include <string>

#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Reads one notification from the fallback filter's `listener`, and answers it. A signal may reach
// only the other members of the guest's process group. A file's mode, times or length may change
// only below `home`.
void handle_notification(const Fd& listener, pid_t guest, const std::string& home);

}  // namespace sandhost::bundled::confinement

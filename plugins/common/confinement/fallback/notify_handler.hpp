// Answers the seccomp notifications of a sandbox that has no namespaces.
#pragma once

#include <sys/types.h>

#include <string>

#include "posix/fd.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::bundled::confinement {

// Reads one notification from the fallback filter's `listener`, and answers it. A signal may reach
// only the other members of the guest's process group. A file's mode, times or length may change
// only below `home`.
// A call that asks for the machine's size is answered with `size`.
void handle_notification(const Fd& listener, pid_t guest, const std::string& home,
                         const seccomp::ShownSize& size);

}  // namespace sandhost::bundled::confinement

#pragma once

#include <sys/types.h>

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Decides one call that the fallback filter has referred: a signal may reach only the guest's
// process group, and a file's mode, times or length may change only under `home`.
void answer_call(const Fd& listener, pid_t guest, const std::string& home);

}  // namespace sandhost::bundled::local

// The guest's part in the fork extension, which <sandhost/plugin.h> describes. Only Python's driver
// can be a template.
#pragma once

#include "base/options.hpp"
#include "jobs/sandbox_state.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

// Implements --template without --pause. Replaces the guest with a Python that preloads its modules
// and then serves forks. Throws std::system_error if that cannot be executed.
[[noreturn]] void exec_fork_template(const GuestOptions& options);

// Implements --pause. Tells the plugin that the sandbox can be copied, and blocks until this copy
// is told to continue. With --template, first starts a Python that preloads its modules.
// Returns the plugin's socket, because closing it would delay the first job in an emulator.
[[nodiscard]] Fd pause_for_snapshot(SandboxState& sandbox);

}  // namespace sandhost::guest

// Puts the guest's program into a sandbox that SANDHOST_EXTENSION_EXEC has made.
#pragma once

#include "link/shell_commands.hpp"
#include "plugin/plugin_instance.hpp"

namespace sandhost::detail {

// Uploads the guest for the sandbox's CPU architecture, to where `commands` will start it from.
// Blocks, and retries a step that fails. Throws Error, and never with ErrorCode::sandbox_lost,
// because no code can have run.
void install_guest(SandboxHandle& sandbox, const ShellCommands& commands, CallDeadline deadline);

}  // namespace sandhost::detail

// Asks systemd for a transient scope with a delegated cgroup. The request is made by systemd-run,
// which then becomes the helper, so the embedder's own process stays where it is.
#pragma once

#include <optional>
#include <string>

#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// How to start a program in a new scope. systemd removes the scope, with every cgroup below it,
// when its last process ends.
struct ScopeCommand {
  // The name of the scope.
  std::string unit;
  // The program's own arguments go after these.
  Strings arguments;
  Strings environment;
};

// Returns a command that asks the system's manager if this process is root, and otherwise the
// user's own manager. Returns nothing if that manager is out of reach.
std::optional<ScopeCommand> find_scope_command();

}  // namespace sandhost::bundled::confinement

// Says how to allow the user namespaces that a machine has denied.
#pragma once

#include <string>

namespace sandhost::bundled::confinement {

// Returns the advice that goes with a NamespacesDenied. Where AppArmor restricts user namespaces,
// as on Ubuntu, it ends with a shell command that installs a profile for the helper in this folder.
std::string namespaces_advice(const std::string& plugin_folder);

}  // namespace sandhost::bundled::confinement

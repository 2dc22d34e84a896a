// Finds the files of the installed Python distributions that sandboxes must not read.
#pragma once

#include "common/confinement/client/settings.hpp"

namespace sandhost::bundled::local {

struct HiddenDistributions {
  Strings names;
  // In the form that HiddenPaths takes.
  Strings paths;
};

// Looks in the system's Python folders and in `installations`. Throws Error if a name in the
// settings' `hide` matches nothing.
HiddenDistributions find_hidden_distributions(const Settings& settings,
                                              const Strings& installations);

}  // namespace sandhost::bundled::local

// Finds the files of the installed Python distributions that sandboxes must not read.
#pragma once

#include "local/options.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// The distributions that were found, and their files.
struct HiddenDistributions {
  Strings names;
  // The paths are in the form that MountPlan::set_hidden_paths() takes.
  Strings paths;
};

// Looks for the options' `application` and `hide` in the system's Python folders and in
// `installations`. Throws plugin::Error if a name in `hide` matches nothing.
HiddenDistributions find_hidden_distributions(const LocalOptions& options,
                                              const Strings& installations);

}  // namespace sandhost::bundled::local

// Lets pip and npm install packages although the system's folders are read-only.
#pragma once

#include "base/options.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// Puts the installed packages' programs first in the PATH of `environment`. If pip would not turn
// to the user's site by itself, also writes drivers/sitecustomize.py and adds it to PYTHONPATH.
// A second call changes only what has been overridden since the first.
void set_up_package_folders(const GuestOptions& options, Strings& environment);

}  // namespace sandhost::guest

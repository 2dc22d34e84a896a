// Tells the cgroups that dead hosts have left from everyone else's.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Marks a backend's new cgroup as sandhost's, and as in use for as long as `branch` stays open.
void mark_branch(const Fd& branch);

// Removes each marked cgroup of this user's in `parent` that is no longer in use, and returns their
// paths. One is left only if a host and its helper were both killed.
Strings remove_abandoned_branches(const std::string& parent, bool dry_run);

}  // namespace sandhost::bundled::local

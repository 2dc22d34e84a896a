// Marks a backend's cgroups, and removes those that dead hosts have left. A cgroup is left only if
// a host and its helper were both killed.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// The name of every backend's cgroup begins with this prefix.
inline constexpr std::string_view kCgroupPrefix = "sandhost-";

// Marks a backend's new cgroup as sandhost's, and as in use for as long as `cgroup` stays open.
void mark_cgroup(const Fd& cgroup);

// Removes a cgroup and those directly below it. A cgroup that still holds a process stays.
void remove_cgroup(const std::string& path);

// Removes each marked cgroup in `parent` that belongs to this user and is not in use, and returns
// their paths. With `dry_run`, it only returns the paths.
Strings remove_abandoned_cgroups(const std::string& parent, bool dry_run);

}  // namespace sandhost::bundled::confinement

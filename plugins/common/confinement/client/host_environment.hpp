// Answers the questions about the host's process that decide how its sandboxes are made.
#pragma once

#include <sched.h>

#include <cstdint>
#include <string>

#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// Returns the user that sandboxes must run as if the host is root, and otherwise zero. Throws
// plugin::Error if the host's user namespace has no user but root.
unsigned choose_sandbox_user();

// Returns the CPUs that this process may run on, and how many they are.
cpu_set_t allowed_cpus();
uint32_t available_cpus();

// Returns the first CPU's part of /proc/cpuinfo, or an empty string if `count` CPUs are all that
// the machine has.
std::string describe_cpu_unless_all(uint32_t count);

// Returns the size of the machine's memory.
uint64_t machine_memory_bytes();

// Returns the folder that holds the workspaces of sandboxes that have no namespaces. That is
// $TMPDIR, or /tmp if sandboxes drop root and could not write to $TMPDIR.
std::string folder_for_workspaces(bool drops_root);

// Removes the workspaces that dead hosts have left in the temporary folder and in `more_folders`,
// and returns their paths. With `dry_run`, it only returns the paths.
Strings remove_abandoned_workspaces(const Strings& more_folders, bool dry_run);

}  // namespace sandhost::bundled::confinement

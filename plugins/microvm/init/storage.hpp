// Gives a VM its writable folders, in memory or on a disk. Every function throws if it fails.
#pragma once

#include <string>

#include "microvm/init/control.hpp"

namespace sandhost::bundled::microvm {

// Mounts the writable folders below `root`, in memory. One tmpfs holds all three, so that one limit
// covers them together.
void mount_writable_folders(const std::string& root);

// Applies a copy's limits to that tmpfs. If the copy has a disk, mounts the disk over the workspace
// and /tmp.
void prepare_storage(const ResumeMessage& message);

}  // namespace sandhost::bundled::microvm

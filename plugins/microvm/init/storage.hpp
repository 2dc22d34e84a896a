// Gives a VM its writable folders, in memory or on a disk. Every function throws if it fails.
#pragma once

#include <cstdint>
#include <string>

namespace sandhost::bundled::microvm {

// Mounts the writable folders below `root`, in memory. One tmpfs holds all three, so that one limit
// covers them together.
void mount_writable_folders(const std::string& root);

// Sets the size of that tmpfs. Returns false, with errno set, if it already holds more.
bool resize_tmpfs(uint64_t bytes, uint64_t files);

// Mounts a copy's disk over the workspace and /tmp, with room for `bytes` of files.
void mount_disk(uint64_t bytes);

}  // namespace sandhost::bundled::microvm

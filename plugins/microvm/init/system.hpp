// Sets up the kernel and the folders inside a VM. Every function throws if it fails.
#pragma once

#include <cstdint>
#include <string>

#include "posix/fd.hpp"

namespace sandhost::bundled::microvm {

// The guest and the code run as this user and group.
inline constexpr unsigned kUser = 1000;

// Mounts /dev, and loads the initramfs's kernel modules in the order of their names.
void load_drivers();

// Opens a virtio serial port, and waits until the host is connected to it.
Fd open_port(int number);

// Changes the root to the image's, with everything that a sandbox needs mounted.
void enter_image();

// Writes `value` to a file in /proc or in a cgroup.
void set_kernel_value(const std::string& path, const std::string& value);

// Resizes the tmpfs that holds the writable folders.
void limit_disk(uint64_t bytes);

}  // namespace sandhost::bundled::microvm

// Sets up the kernel and the folders inside a VM. Every function throws if it fails.
#pragma once

#include <sys/mount.h>

#include <string>

#include "posix/fd.hpp"

namespace sandhost::bundled::microvm {

// The guest and the code run as this user and group.
inline constexpr unsigned kUser = 1000;

inline constexpr unsigned long kDataMountFlags = MS_NOSUID | MS_NODEV;
// The image's root is mounted here until it becomes the VM's.
inline constexpr const char* kImageFolder = "/image";

// These two make the folder `target` if it is missing, and mount something on it.
void mount_at(const std::string& target, const char* type, unsigned long flags,
              const char* options = nullptr);
void bind_mount(const std::string& source, const std::string& target);

// Mounts /dev, and loads the initramfs's kernel modules in the order of their names.
void load_drivers();

// Opens a virtio serial port, and waits until the host is connected to it.
Fd open_port(int number);

// Returns the path of the image's drive, which is read-only, or of the other. The kernel may number
// them in either order.
std::string wait_for_drive(bool is_read_only);

// Mounts the image's root at kImageFolder.
void mount_image();

// Changes the root to the image's, and mounts the kernel's own file systems there.
void enter_image();

// Writes `value` to a file in /proc or in a cgroup.
void set_kernel_value(const std::string& path, const std::string& value);

}  // namespace sandhost::bundled::microvm

// Sets up the VM's kernel and folders.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::microvm {

inline constexpr unsigned kUser = 1000;

// Loads the initramfs's modules, in the order of their names.
void load_drivers();
// Waits until the host is connected to it.
Fd open_port(int number);
// Moves to the image's root, with all that a sandbox needs mounted.
void enter_image();

void set(const std::string& path, const std::string& value);
void limit_disk(uint64_t bytes);

}  // namespace sandhost::bundled::microvm

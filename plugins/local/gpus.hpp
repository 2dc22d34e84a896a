// Finds NVIDIA's devices and driver on this machine.
#pragma once

#include <vector>

#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// Returns the device files of the GPUs that have the given numbers, or of all if `numbers` is
// empty.
Strings find_gpus(const std::vector<unsigned>& numbers);

// Returns the paths that a program needs beside a GPU's own device file. Some may not exist.
Strings gpu_driver_files();

// Returns the folders that hold the driver's libraries and that the loader does not search by
// itself.
Strings gpu_library_folders();

}  // namespace sandhost::bundled::local

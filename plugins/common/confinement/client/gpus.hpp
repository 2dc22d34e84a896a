// Finds NVIDIA's devices and driver.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Their device files: those with these numbers, or all.
Strings find_gpus(const std::vector<unsigned>& numbers);

// What a program needs beside a GPU's own device file. Some of it may not exist.
Strings driver_files();

// Where the driver's libraries are, if the loader would not find them by itself.
Strings driver_library_folders();

}  // namespace sandhost::bundled::local

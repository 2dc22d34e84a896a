// Finds the other files of the installation or build tree that this program is in.
#pragma once

#include <filesystem>

#include "posix/portability.hpp"

namespace sandhost::cli {

// Returns the folder that holds bin/ and lib/. Throws std::system_error.
inline std::filesystem::path install_prefix() {
  return std::filesystem::path(own_program_path()).parent_path().parent_path();
}

}  // namespace sandhost::cli

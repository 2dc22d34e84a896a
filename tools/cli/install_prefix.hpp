// Finds the other files of the installation or build tree that this program is in.
#pragma once

#include <filesystem>

namespace sandhost::cli {

// Returns the folder that holds bin/ and lib/. Throws std::filesystem::filesystem_error.
inline std::filesystem::path install_prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

}  // namespace sandhost::cli

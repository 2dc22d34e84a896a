// Finds the programs that a config names, such as interpreters and QEMU.
#pragma once

#include <filesystem>
#include <string>

#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// Returns whether a user who owns nothing can reach and read `path`.
bool is_world_readable(const std::filesystem::path& path);

// Returns the folders of $PATH and then the system's own, each once and with a final slash.
Strings program_folders();

// Returns the executable that the caller's shell would run for `name`, or an empty string if there
// is none. A version manager's shim is resolved to the real program, which may mean running the
// shim. The search of $PATH skips a launcher that cannot be resolved and could not work in a
// sandbox. With `must_be_world_readable`, the search of $PATH skips programs that are not.
std::string find_program(const std::string& name, bool must_be_world_readable,
                         const Strings& folders = program_folders());

// Removes `.`, `..` and repeated slashes from `path`, without looking at the file system.
std::string normal_path(std::string path);

// Runs one of the system's own programs, and returns what it prints. Throws std::runtime_error if
// the program is missing or does not end in time.
std::string output_of_system_program(Strings command);

// Returns the value of `name` in the pyvenv.cfg of the venv at `prefix`, or an empty string.
std::string venv_setting(const std::filesystem::path& prefix, const std::string& name);

}  // namespace sandhost::bundled::confinement

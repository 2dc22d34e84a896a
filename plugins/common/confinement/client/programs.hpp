// Finds the programs that a config names, such as interpreters and QEMU.
#pragma once

#include <filesystem>
#include <string>

namespace sandhost::bundled::confinement {

// Returns whether a user who owns nothing can reach and read `path`.
bool is_world_readable(const std::filesystem::path& path);

// Returns the executable that the caller's shell would run for `name`, or an empty path if there is
// none. A version manager's shim is resolved to the real program, which may mean running the shim.
// With `must_be_world_readable`, the search of $PATH skips programs that are not.
std::filesystem::path find_program(const std::string& name, bool must_be_world_readable);

// Returns the value of `name` in the pyvenv.cfg of the venv at `prefix`, or an empty string.
std::string venv_setting(const std::filesystem::path& prefix, const std::string& name);

}  // namespace sandhost::bundled::confinement

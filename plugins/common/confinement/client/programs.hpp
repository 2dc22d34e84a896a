// Finds the interpreters that the config names.
#pragma once

#include <filesystem>

namespace sandhost::bundled::local {

// Whether a user who owns nothing can read `path`.
bool is_open_to_all(const std::filesystem::path& path);

// The executable that the caller would get for `name`, with a version manager's shim seen through.
// Empty if there is none. With `open_to_all`, a search passes over those that are not.
std::filesystem::path find_program(const std::string& name, bool open_to_all);

// "NAME = value" from a venv's pyvenv.cfg, or nothing.
std::string venv_setting(const std::filesystem::path& prefix, const std::string& name);

}  // namespace sandhost::bundled::local

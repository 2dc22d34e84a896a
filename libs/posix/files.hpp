// Files, symlinks and folders, by path. posix/portability.hpp lists folders.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"

namespace sandhost::inline posix {

// Returns the content of a file, or an empty string if it cannot be read. To tell the two apart, or
// to limit the size, open the file and call read_up_to().
std::string read_file(const std::string& path);

// Returns the target of a symlink, or an empty string if `path` is not one.
std::string read_link(const std::string& path);
// As above, with `name` relative to the open folder `folder`.
std::string read_link(int folder, const std::string& name);

// Returns `path` with every symlink resolved, or an empty string if it does not exist.
std::string real_path(const std::string& path);

// Opens a folder for reading. On failure, the result is empty and errno is set.
Fd open_folder(const std::string& path);

// Makes a folder and any missing parents, with mode 0755. Throws std::system_error.
void make_folders(const std::string& path);

// Returns whether `path` is `folder` or is below it. Only the text is compared.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace sandhost::inline posix

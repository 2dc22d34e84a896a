// The operations on files and folders that need Linux.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"

namespace sandhost::inline posix {

// Does what list_folder(int) does, for the folder at `path`.
inline Strings list_folder(const std::string& path) {
  const Fd folder = open_folder(path);
  return folder ? list_folder(folder.get()) : Strings();
}

// Writes `value` with one call to a file of the kernel's, such as one in /proc or a cgroup. `name`
// is relative to `folder`, which may be AT_FDCWD. Returns false, with errno set, on failure.
bool write_kernel_file(int folder, const std::string& name, std::string_view value);

// Makes a memfd that holds `content`, is positioned at its start and can be sealed. Throws
// std::system_error.
Fd make_memory_file(const char* name, std::string_view content = {});

}  // namespace sandhost::inline posix

// Asks the user's own git which files a repository's settings make it run or read.
#pragma once

#include <cstddef>
#include <string>

#include "posix/strings.hpp"

namespace sandhost::detail {

struct GitSettings {
  // The absolute paths of the folder of hooks, of configs, and of programs that a setting
  // names. Some may not exist.
  Strings paths;
  // The relative paths that the user's global config gives to the hooks of every repository.
  Strings hooks_of_any_repository{};
  size_t hash_bytes = 20;
};

// Returns the settings that apply in `folder`, which are none if git is not installed. A git
// within `untrusted`, which sandboxed code may have written, is not used. This blocks.
GitSettings read_git_settings(const std::string& folder, const std::string& untrusted);

}  // namespace sandhost::detail

// Checks a git index that sandboxed code has written.
//
// Git trusts the paths in its index, so with a forged one `git restore .` would write a hook, or a
// file outside the repository. gitformat-index(5) has the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandhost::detail {

// Returns `name` as a file system that ignores case, or one that Windows made, would see it.
std::string fold_file_name(std::string_view name);

// Returns a hash of what `index` has staged, which leaves out the times that `git status` renews.
// Returns nothing unless the index is well formed, and names only paths that git itself would have
// added. `hash_bytes` is the size of the repository's object names.
std::optional<uint64_t> check_git_index(std::string_view index, size_t hash_bytes);

}  // namespace sandhost::detail

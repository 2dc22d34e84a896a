// The paths within a tree. They are relative to its top, which is the empty path.
#pragma once

#include <cstddef>
#include <ranges>
#include <string>
#include <string_view>

namespace sandhost::tree {

inline constexpr size_t kMaxPathBytes = 4096;
inline constexpr size_t kMaxPathDepth = 128;

// sandhost's own short-lived files have names that begin with one of these.
inline constexpr std::string_view kTemporaryPrefix = ".sandhost-upload-";
inline constexpr std::string_view kScriptPrefix = ".sandhost-script-";

// Returns whether `name` is that of such a file, which is never tracked, listed or copied.
bool is_own_name(std::string_view name);

// Returns whether `path` stays within any folder that it is joined to, and is not too long.
bool is_plain_path(std::string_view path);

// These return what comes before and after the last slash.
std::string parent_path(std::string_view path);
std::string last_name(std::string_view path);

// Returns the path of `name` in `folder`.
std::string child_path(const std::string& folder, std::string_view name);

// Returns the entries of `map` whose keys are paths below `folder`.
auto entries_below(auto& map, const std::string& folder) {
  if (folder.empty()) return std::ranges::subrange(map.upper_bound(folder), map.end());
  // In ASCII, '0' follows '/'.
  return std::ranges::subrange(map.lower_bound(folder + '/'), map.lower_bound(folder + '0'));
}

}  // namespace sandhost::tree

#include "tree/paths.hpp"

#include <algorithm>

#include "posix/strings.hpp"

namespace sandhost::tree {

bool is_own_name(std::string_view name) {
  return name.starts_with(kTemporaryPrefix) || name.starts_with(kScriptPrefix);
}

bool is_plain_path(std::string_view path) {
  std::string padded = "/";
  padded.append(path) += '/';
  return path.size() <= kMaxPathBytes && path.find('\0') == std::string::npos &&
         static_cast<size_t>(std::ranges::count(path, '/')) < kMaxPathDepth &&
         !contains(padded, "//") && !contains(padded, "/./") && !contains(padded, "/../");
}

std::string parent_path(std::string_view path) {
  const size_t slash = path.rfind('/');
  return std::string(path.substr(0, slash == std::string_view::npos ? 0 : slash));
}

std::string last_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string child_path(const std::string& folder, std::string_view name) {
  std::string path = folder;
  if (!path.empty()) path += '/';
  return path += name;
}

}  // namespace sandhost::tree

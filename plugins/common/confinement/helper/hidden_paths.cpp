#include "common/confinement/helper/hidden_paths.hpp"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::confinement {

Strings HiddenPaths::folders_within(const std::string& top) const {
  std::set<std::string> folders;
  for (const std::string& path : paths_) {
    const std::string folder = path.substr(0, path.rfind('/'));
    if (!top.empty() && is_within(folder, top)) folders.insert(folder);
  }
  return {folders.begin(), folders.end()};
}

bool HiddenPaths::has_any_within(const std::string& folder) const {
  return !folder.empty() && std::ranges::any_of(paths_, [&](const std::string& path) {
    return path != folder && is_within(path, folder);
  });
}

Strings HiddenPaths::shown_in(const std::string& folder) const {
  Strings shown;
  for (const std::string& name : list_folder(folder)) {
    std::string path = std::string(folder).append("/").append(name);
    if (!hides(path)) shown.push_back(std::move(path));
  }
  return shown;
}

bool HiddenPaths::hides(const std::string& path) const {
  return std::ranges::any_of(paths_, [&](std::string_view hidden) {
    return hidden.ends_with('*') ? path.starts_with(hidden.substr(0, hidden.size() - 1))
                                 : path == hidden;
  });
}

}  // namespace sandhost::bundled::confinement

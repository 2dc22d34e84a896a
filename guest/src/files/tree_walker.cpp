#include "files/tree_walker.hpp"

#include <fcntl.h>

#include <climits>

#include "posix/portability.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {

void TreeWalker::enter(Fd folder, std::string prefix) {
  Strings names = list_folder(folder.get());
  levels_.push_back({std::move(folder), std::move(prefix), std::move(names)});
}

void TreeWalker::skip_contents() {
  if (S_ISDIR(entry_.status.st_mode) && !entry_.skip_reason) levels_.pop_back();
}

const WalkEntry* TreeWalker::next() {
  while (!levels_.empty()) {
    OpenFolder& level = levels_.back();
    if (level.position == level.names.size()) {
      levels_.pop_back();
      continue;
    }
    entry_.name = std::move(level.names[level.position++]);
    entry_.path = level.prefix + entry_.name;
    entry_.folder = level.folder.get();
    entry_.skip_reason = nullptr;
    const char* name = entry_.name.c_str();
    if (!shows_own_files_ && tree::is_own_name(entry_.name)) continue;
    if (::fstatat(entry_.folder, name, &entry_.status, AT_SYMLINK_NOFOLLOW) < 0) continue;
    if (!S_ISDIR(entry_.status.st_mode)) return &entry_;

    if (levels_.size() >= tree::kMaxPathDepth ||
        entry_.path.size() + NAME_MAX + 1 > tree::kMaxPathBytes) {
      entry_.skip_reason = "it is nested too deeply";
    } else if (Fd inner = open_subfolder(entry_.folder, name)) {
      enter(std::move(inner), entry_.path + "/");
    } else {
      entry_.skip_reason = "it cannot be read";
    }
    return &entry_;
  }
  return nullptr;
}

}  // namespace sandhost::guest

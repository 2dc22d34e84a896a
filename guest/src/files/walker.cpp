#include "files/walker.hpp"

#include <fcntl.h>

#include <climits>

#include "files/workspace.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

void Walker::enter(Fd folder, std::string prefix) {
  Strings names = list_folder(*folder);
  levels_.push_back({std::move(folder), std::move(prefix), std::move(names)});
}

void Walker::skip_contents() {
  if (S_ISDIR(entry_.status.st_mode) && !entry_.problem) levels_.pop_back();
}

const Walker::Entry* Walker::next() {
  while (!levels_.empty()) {
    Level& level = levels_.back();
    if (level.position == level.names.size()) {
      levels_.pop_back();
      continue;
    }
    entry_.name = std::move(level.names[level.position++]);
    entry_.path = level.prefix + entry_.name;
    entry_.folder = *level.folder;
    entry_.problem = nullptr;
    const char* name = entry_.name.c_str();
    if (entry_.name.starts_with(NewFile::kPrefix)) continue;
    if (::fstatat(entry_.folder, name, &entry_.status, AT_SYMLINK_NOFOLLOW) < 0) continue;
    if (!S_ISDIR(entry_.status.st_mode)) return &entry_;

    if (levels_.size() >= protocol::kMaxPathDepth ||
        entry_.path.size() + NAME_MAX + 1 > protocol::kMaxPathBytes) {
      entry_.problem = "it is nested too deeply";
    } else if (Fd inner = open_subfolder(entry_.folder, name)) {
      enter(std::move(inner), entry_.path + "/");
    } else {
      entry_.problem = "it cannot be read";
    }
    return &entry_;
  }
  return nullptr;
}

}  // namespace sandhost::guest

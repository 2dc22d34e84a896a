#include "tree/folder_cursor.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "posix/files.hpp"
#include "posix/portability.hpp"

namespace sandhost::tree {

int FolderCursor::open(const std::string& path) {
  while (!levels_.empty() && !is_within(path, levels_.back().path)) levels_.pop_back();
  for (;;) {
    const int here = levels_.empty() ? top_ : levels_.back().folder.get();
    const size_t start = levels_.empty() ? 0 : levels_.back().path.size() + 1;
    if (start >= path.size()) return here;
    const size_t end = std::min(path.find('/', start), path.size());
    Fd inner = open_subfolder(here, path.substr(start, end - start));
    if (!inner) return -1;
    levels_.push_back({path.substr(0, end), std::move(inner)});
  }
}

bool means_missing(int number) {
  return number == ENOENT || number == ENOTDIR || number == ELOOP;
}

}  // namespace sandhost::tree

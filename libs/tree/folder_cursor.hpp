// Opens the folders of a tree by their paths, without ever following a symlink.
#pragma once

#include <string>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::tree {

// Keeps the last folder and its parents open, so that a visit in path order opens each folder once.
class FolderCursor {
 public:
  // `top` is an open folder, which must outlive the cursor.
  explicit FolderCursor(int top) : top_(top) {}

  // Returns an fd for the folder at `path`, which is valid until the next call. On failure, returns
  // -1 with errno set. A symlink on the way gives ENOTDIR or ELOOP.
  int open(const std::string& path);
  // Closes the folders. Call it when one of them may have been moved or removed.
  void reset() { levels_.clear(); }

 private:
  struct Level {
    std::string path;
    Fd folder;
  };

  int top_;
  std::vector<Level> levels_;
};

// Returns whether the errno `number` says that there is no such path, as opposed to no access.
bool means_missing(int number);

}  // namespace sandhost::tree

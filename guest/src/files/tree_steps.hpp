// Removes and copies trees of files a step at a time, so that a large one delays no other job.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "files/tree_walker.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "tree/folder_cursor.hpp"

namespace sandhost::guest {

// In both classes, step() returns false when nothing is left to do. It throws std::system_error,
// whose message begins with `subject`. No symlink is followed, and the caller keeps each folder
// open.

// Does what `rm -r` does to `name` in `folder`.
class TreeRemover {
 public:
  TreeRemover(int folder, std::string name, std::string subject)
      : name_(std::move(name)), subject_(std::move(subject)), cursor_(folder) {}
  bool step();

 private:
  std::string name_;
  std::string subject_;
  tree::FolderCursor cursor_;
  std::optional<TreeWalker> walker_;
  // The folders are removed last, from the deepest up.
  Strings folders_;
};

// Copies the file, symlink or folder `name` in `folder` to `new_name` in `new_folder`, with its
// modes and times.
class TreeCopier {
 public:
  // `reserve` is called with the size of each file before it is written, and may throw.
  TreeCopier(int folder, std::string name, int new_folder, std::string new_name,
             std::string subject, std::function<void(uint64_t)> reserve);
  bool step();

 private:
  void copy(const WalkEntry& entry, const std::string& new_path);
  void copy_attributes(int file, const struct stat& status) const;

  WalkEntry top_;
  std::string new_name_;
  std::string subject_;
  std::function<void(uint64_t)> reserve_;
  tree::FolderCursor cursor_;
  bool has_begun_ = false;
  std::optional<TreeWalker> walker_;
  Fd from_;
  Fd to_;
  struct stat file_status_{};
  // A folder gets its attributes last, because it may be read-only.
  std::vector<std::pair<std::string, struct stat>> folders_;
};

}  // namespace sandhost::guest

// Walks a tree of files one entry at a time, so that a job can pause when its channel is full.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// A file, folder or other object that a TreeWalker found.
struct WalkEntry {
  // The path from the top of the walk.
  std::string path;
  std::string name;
  // The folder that holds the entry. The walker owns this fd.
  int folder = -1;
  struct stat status{};
  // If the entry is a folder that cannot be entered, says why. Otherwise this is null.
  const char* skip_reason = nullptr;
};

// Visits entries in name order, with each folder before its contents. It never follows a symlink,
// and unless told otherwise it leaves out sandhost's own temporary files.
class TreeWalker {
 public:
  // Takes ownership of `top`, an open folder. The walk does not include `top` itself.
  explicit TreeWalker(Fd top, bool shows_own_files = false) : shows_own_files_(shows_own_files) {
    enter(std::move(top), "");
  }

  // Returns the next entry, or null at the end. The entry and its fd are valid until the next call.
  const WalkEntry* next();
  // Leaves out the contents of the entry that next() returned last, if it is a folder.
  void skip_contents();

 private:
  struct OpenFolder {
    Fd folder;
    std::string prefix;
    Strings names;
    size_t position = 0;
  };
  void enter(Fd folder, std::string prefix);

  bool shows_own_files_;
  std::vector<OpenFolder> levels_;
  WalkEntry entry_;
};

}  // namespace sandhost::guest

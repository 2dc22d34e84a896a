#pragma once

#include <sys/stat.h>

#include "base/os.hpp"

namespace sandhost::guest {

// Visits a tree in name order, parents first, and never follows a symlink.
class Walker {
 public:
  struct Entry {
    std::string path;  // From the top of the walk.
    std::string name;
    int folder = -1;  // Open until the next call to next().
    struct stat status{};
    // Why a folder's contents are left out, or null.
    const char* problem = nullptr;
  };

  explicit Walker(Fd top) { enter(std::move(top), ""); }

  const Entry* next();
  // Leaves out what is inside the folder that next() has just returned.
  void skip_contents();

 private:
  struct Level {
    Fd folder;
    std::string prefix;
    Strings names;
    size_t position = 0;
  };
  void enter(Fd folder, std::string prefix);

  std::vector<Level> levels_;
  Entry entry_;
};

}  // namespace sandhost::guest

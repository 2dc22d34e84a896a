// Works out how to show a folder without some of its content. Neither mounts nor Landlock can take
// one entry out of a folder, so both show every other entry, one by one.
#pragma once

#include <string>

#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// Answers questions about a list of paths that sandboxes must not see.
class HiddenPaths {
 public:
  // No path may have a symlink above its last part. A path that ends in '*' stands for every name
  // with that prefix. `paths` must outlive this object.
  explicit HiddenPaths(const Strings& paths) : paths_(paths) {}

  // Returns the folders at or below `top` that directly hold a hidden path, outer ones first.
  Strings folders_within(const std::string& top) const;
  // Returns whether a hidden path lies below `folder`, at any depth.
  bool has_any_within(const std::string& folder) const;
  // Lists `folder`, and returns the paths of its entries that are not hidden.
  Strings shown_in(const std::string& folder) const;

 private:
  bool hides(const std::string& path) const;

  const Strings& paths_;
};

}  // namespace sandhost::bundled::confinement

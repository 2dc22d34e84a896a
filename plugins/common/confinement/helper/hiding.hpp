// Neither mounts nor Landlock can take one thing out of a folder. Both leave it out by showing
// everything beside it, one by one.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Paths with no symlinks above their last part. One that ends in '*' stands for every name that
// begins so.
class HiddenPaths {
 public:
  explicit HiddenPaths(const Strings& paths) : paths_(paths) {}

  // The folders in `top`, or `top` itself, that directly hold something hidden. Outer ones come
  // first.
  Strings folders_within(const std::string& top) const;
  bool has_any_within(const std::string& folder) const;
  // The paths of what is in `folder` and is not hidden.
  Strings shown_in(const std::string& folder) const;

 private:
  bool hides(const std::string& path) const;

  const Strings& paths_;
};

// Empty if there is no such file.
std::string real_path(const std::string& path);

}  // namespace sandhost::bundled::local

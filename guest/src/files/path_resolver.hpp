// Resolves the host's paths within a folder, such as the workspace.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// A folder and a name in it, for use with the *at() system calls. The name need not exist.
struct ResolvedPath {
  Fd folder;
  std::string name;
};

// No path that is given to a PathResolver can lead outside its top folder, by "..", by a symlink or
// otherwise. Nor can one lead into /proc or /dev, where the guest can open more than the code can.
// A path that would makes the method throw JobError with ErrorCode::outside_workspace. A path is
// relative to the top folder, or absolute and below it.
class PathResolver {
 public:
  // Opens the folder at the absolute `path`.
  explicit PathResolver(std::string path);

  struct Lookup {
    // Whether to create the missing folders above the last part of the path.
    bool make_parents = false;
    // Whether to follow the last part of the path if it is a symlink.
    bool follow_last = true;
  };
  // Returns the folder that holds the last part of `path`, and the name of that part.
  ResolvedPath resolve(std::string_view path, Lookup lookup) const;
  // Opens a regular file for reading. Throws if `path` names anything else.
  Fd open_file(std::string_view path) const;
  // Opens a folder for reading. Throws if `path` names anything else.
  Fd open_folder(std::string_view path) const;

  // Returns a new fd for the top folder. It never throws, whatever the code has done to the folder.
  Fd top() const;
  const std::string& path() const { return path_; }

 private:
  bool is_root() const { return path_ == "/"; }
  // Splits `target` into its parts, last first. `asked` is the path to name in an error.
  Strings reversed_parts(std::string_view target, std::string_view asked) const;

  std::string path_;
  Fd top_;
};

// Returns whether `name` is that of a folder in the root which no path may lead into.
inline bool is_forbidden_in_root(std::string_view name) {
  return name == "proc" || name == "dev";
}

}  // namespace sandhost::guest

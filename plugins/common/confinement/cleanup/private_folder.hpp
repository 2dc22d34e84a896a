// The folders on this machine that hold the files of sandboxes that have no tmpfs for them.
#pragma once

#include <string>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// Returns text that identifies this process, from which another can tell whether it still runs.
std::string describe_owner();

// Owns a new temporary folder, and removes it with all of its content when it is destroyed.
//
// The folder is locked while the object lives, and holds a mark that names its host. The mark is a
// symlink, because sandboxed code can neither change nor remove one there.
class PrivateFolder {
 public:
  // Makes the folder in `parent`. `owner` is the host's describe_owner(). Throws std::system_error.
  PrivateFolder(const std::string& parent, const std::string& owner);
  // Shares the ownership of the PrivateFolder at `path` with the process that made it. Whichever
  // object is destroyed first removes the folder. Throws std::system_error.
  explicit PrivateFolder(std::string path);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  // Lets `group` reach the entries whose names it knows. Throws std::system_error.
  void admit_group(unsigned group) const;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  Fd folder_;
};

// Removes each private folder in `parent` that a host of this user's made, if that host and the
// folder's supervisor are both dead, and returns their paths. With `dry_run`, it only returns them.
Strings remove_abandoned_folders(const std::string& parent, bool dry_run);

}  // namespace sandhost::bundled::confinement

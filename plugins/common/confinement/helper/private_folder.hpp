// The folder in $TMPDIR that holds one sandbox's files, where there are no namespaces.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Names this process, so that another can tell whether it still runs.
std::string describe_owner();

// It is locked while this object lives, and holds a mark that says which host it is for. The mark
// is a symlink, because sandboxed code can neither change nor remove one there.
class PrivateFolder {
 public:
  // `owner` is the host's `describe_owner()`.
  PrivateFolder(const std::string& parent, const std::string& owner);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  Fd folder_;
};

// Removes each private folder in `parent` that this user's host made, if both that host and the
// folder's warden are dead. Returns their paths.
Strings remove_abandoned_folders(const std::string& parent, bool dry_run);

}  // namespace sandhost::bundled::local

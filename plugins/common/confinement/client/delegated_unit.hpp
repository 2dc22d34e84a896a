// Prepares the cgroup v2 of a systemd unit with Delegate=yes, so that its children can have limits.
#pragma once

#include <string>

#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Returns whether systemd has delegated the unit in this folder, to a program other than another
// instance of systemd.
bool is_delegated(const std::string& folder);

// Returns whether an instance of systemd manages the tree below this folder.
bool has_systemd_at(const std::string& folder);

// Keeps a delegated unit's controllers enabled. A cgroup that holds processes cannot enable any, so
// the unit's processes move to a leaf. Any number of threads and processes may share one unit.
class UnitControllers {
 public:
  // `enabling` is the text for cgroup.subtree_control. Nothing changes if the unit's own cgroup
  // holds a process that is neither this one nor its descendant.
  UnitControllers(std::string folder, const std::string& enabling);
  UnitControllers(const UnitControllers&) = delete;
  UnitControllers& operator=(const UnitControllers&) = delete;
  // The last user puts the unit back as it was, or systemd could start no further command in it.
  ~UnitControllers();

 private:
  std::string folder_;
  // Every user of the unit holds a shared lock on its folder.
  Fd lock_;
};

}  // namespace sandhost::bundled::confinement

// Keeps a copy of what sandboxes may see of /etc in the user's cache, because choosing it takes
// longer than a whole run. The copy holds nothing that other users of the machine cannot read.
#pragma once

#include <string>
#include <vector>

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// One complete copy. No other host removes it while `lock` is open.
struct EtcSnapshot {
  // The folder to mount at /etc.
  std::string tree() const { return folder + "/etc"; }
  // The file that lists the machine's own files, in the form that EtcManifest takes.
  std::string manifest() const { return folder + "/manifest"; }

  std::string folder;
  Fd lock;
};

// Returns the paths whose change makes a snapshot out of date.
Strings etc_snapshot_inputs();

// Returns the snapshot for the present state of `inputs`, and makes it if need be. It has a place
// for each of `mounts`, whose targets are in /etc. Throws std::runtime_error if there is no folder
// to keep it in, or it cannot be made.
EtcSnapshot open_etc_snapshot(const Strings& inputs,
                              const std::vector<confinement::RootEntry>& mounts);

}  // namespace sandhost::bundled::local

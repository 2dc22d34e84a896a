// Chooses where `storage: disk` keeps sandboxes' files on this machine.
#pragma once

#include <string>

namespace sandhost::bundled::confinement {

// This folder is on disk even where /tmp is a tmpfs.
inline constexpr const char* kLastingTmp = "/var/tmp";

// What a folder must allow, beyond this user's writing to it.
struct FolderNeeds {
  bool runs_programs = false;
  bool is_written_by_anyone = false;
};

// Returns the real path of `option`, the value of `storage_folder`. If that is empty, returns
// $TMPDIR or else kLastingTmp. Throws plugin::Error if the folder is in memory or lacks a need.
std::string choose_disk_folder(const std::string& option, FolderNeeds needs);

}  // namespace sandhost::bundled::confinement

// Finds out whether the volume for the symlink /mnt/data would hide any of an image's files.
#pragma once

#include <string>

#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Returns whether the image of `container`, which must not have started, has anything in /mnt but a
// few empty folders. Throws Error if the engine cannot be reached.
bool has_files_in_mnt(EngineClient& client, const std::string& container, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

// The volume that brings the guest into any image, even on a remote engine. Every host that has the
// same guest shares one volume.
#pragma once

#include <string>

#include "common/container.hpp"
#include "common/json.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Returns the labels that mark a volume as a copy of the guest.
Labels guest_volume_labels();

// Returns whether `volume`, the engine's description of a volume, has those labels.
bool is_guest_volume(const Json& volume);

// Returns whether the guest is in the volume, as seen through a container that mounts it.
bool has_guest(EngineClient& client, const std::string& container, const Deadline& deadline);

// Copies `guest` into the volume, through a container that mounts it writable. Throws Error.
void write_guest(EngineClient& client, const std::string& container, const GuestBinary& guest,
                 const Deadline& deadline);

}  // namespace sandhost::bundled::docker

// The volume that brings the guest into any image, on a remote engine too. Hosts share it.
#pragma once

#include "common/container.hpp"
#include "docker/api.hpp"

namespace sandhost::bundled::docker {

Labels guest_volume_labels();
// `volume` is the engine's description of one.
bool is_guest_volume(const Json& volume);
// A volume that already exists is left as it is.
void make_guest_volume(Api& api, const GuestBinary& guest, const Deadline& deadline);

// Both take a container that has the volume. Writing needs it mounted writable.
bool has_guest(Api& api, const std::string& container, const Deadline& deadline);
void write_guest(Api& api, const std::string& container, const GuestBinary& guest,
                 const Deadline& deadline);

}  // namespace sandhost::bundled::docker

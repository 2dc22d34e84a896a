// The volume that brings the guest into any image, on a remote engine too. Hosts share it.
#pragma once

#include "common/container.hpp"
#include "docker/api.hpp"

namespace sandhost::bundled::docker {

// Both take a container that has the volume. Writing needs it mounted writable.
bool has_guest(Api& api, const std::string& container, const Patience& patience);
void write_guest(Api& api, const std::string& container, const Guest& guest,
                 const Patience& patience);

}  // namespace sandhost::bundled::docker

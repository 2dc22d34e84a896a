// Finds the user's credentials for an image registry, where `docker login` or `podman login` put
// them.
#pragma once

#include <string>

#include "common/deadline.hpp"

namespace sandhost::bundled::docker {

// Returns the X-Registry-Auth header for pulling `image`, or an empty string if the user has no
// login for its registry. May run a credential helper. Throws Error.
std::string registry_credentials(const std::string& image, const Deadline& deadline);

}  // namespace sandhost::bundled::docker

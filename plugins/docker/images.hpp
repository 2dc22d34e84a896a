#pragma once

#include <functional>

#include "docker/api.hpp"

namespace sandhost::bundled::docker {

using Say = std::function<void(const std::string&)>;

// Pulls the image if the policy ("missing", "always" or "never") says so, and checks that the guest
// can run in it.
void ensure_image(Api& api, const std::string& image, const std::string& policy, const Say& say,
                  const Deadline& deadline);

}  // namespace sandhost::bundled::docker

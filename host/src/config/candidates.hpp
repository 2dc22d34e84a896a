// Works out which backends may serve a request, and with which policy and image.
#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace sandhost::detail {

// One place to try for a request. It points into a Config, and must not outlive that.
struct Candidate {
  // Returns whether the backend runs just as it is configured.
  bool is_plain() const { return image.empty() && policy_from->policy == backend->policy; }
  // Returns the backend's config, changed to have this policy and image.
  BackendConfig configured() const;

  const BackendConfig* backend;
  // The backend whose policy and credentials apply.
  const BackendConfig* policy_from;
  // This is empty for the backend's own image.
  std::string image;
  // Says why a fallback is not tried, or is empty if it is.
  std::string why_skipped;
};

// Returns whether a request on `backend` may ask for `image`. An empty one is the backend's own.
bool offers_image(const BackendConfig& backend, const std::string& image);
// Throws Error, naming the images that may be asked for, unless offers_image(backend, image).
void require_image(const BackendConfig& backend, const std::string& image);

// Returns `first`, and then each of its fallbacks. Throws as require_image(first, image) does.
std::vector<Candidate> find_candidates(const Config& config, const BackendConfig& first,
                                       const std::string& image, const Client* client);

}  // namespace sandhost::detail

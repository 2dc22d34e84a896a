#include "config/candidates.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error_text.hpp"
#include "policy/comparison.hpp"

namespace sandhost::detail {
namespace {

Candidate with_image(const BackendConfig& backend, const std::string& image) {
  return {&backend, &backend, image == backend.options["image"].text ? "" : image};
}

// A request keeps its first backend's policy, unless the fallback's own is narrower.
void choose_policy(Candidate& fallback, const BackendConfig& first) {
  const BackendConfig& own = *fallback.backend;
  if (!own.has_own_policy || is_no_wider(first.policy.get(), own.policy.get())) {
    fallback.policy_from = &first;
  } else if (!is_no_wider(own.policy.get(), first.policy.get())) {
    fallback.why_skipped = fmt::format(
        "neither its own policy nor that of {} is plainly within the other", quote(first.name));
  }
}

}  // namespace

BackendConfig Candidate::configured() const {
  BackendConfig changed = *backend;
  changed.policy = policy_from->policy;
  changed.credentials = policy_from->credentials;
  if (image.empty()) return changed;
  Node option = *std::ranges::find(backend->images.children, image, &Node::text);
  option.key = "image";
  changed.options.override_with({.kind = Node::Shape::map, .children = {option}});
  return changed;
}

bool offers_image(const BackendConfig& backend, const std::string& image) {
  return image.empty() || image == backend.options["image"].text ||
         std::ranges::count(backend.images.children, image, &Node::text) > 0;
}

void require_image(const BackendConfig& backend, const std::string& image) {
  if (offers_image(backend, image)) return;
  Strings listed;
  for (const Node& each : backend.images.children) listed.push_back(each.text);
  throw Error(ErrorCode::bad_request,
              fmt::format("the backend {} does not list the image {}; {}", quote(backend.name),
                          quote(image),
                          listed.empty() ? "add it to the backend's `images` in the config"
                                         : suggest(image, listed)));
}

std::vector<Candidate> find_candidates(const Config& config, const BackendConfig& first,
                                       const std::string& image, const Client* client) {
  require_image(first, image);
  std::vector<Candidate> found{with_image(first, image)};
  for (const std::string& name : first.fallback) {
    Candidate& fallback = found.emplace_back(with_image(config.backend(name), image));
    if (!config.allows(client, name)) {
      fallback.why_skipped = "the client may not use it";
    } else if (!offers_image(*fallback.backend, image)) {
      fallback.why_skipped = "it does not list the image";
    } else {
      choose_policy(fallback, first);
    }
  }
  return found;
}

}  // namespace sandhost::detail

#include "docker/leftovers.hpp"

namespace sandhost::bundled::docker {
namespace {

// A name can be anybody's, so a container is only ever removed by its id.
void remove_if_own(Api& api, const OwnContainer& container, const Deadline& deadline) {
  std::string id = container.id;
  if (id.empty()) {
    const Answer found = api.call({"GET", "/containers/" + container.name + "/json"}, deadline);
    if (found.status == 404) return;
    const Json& described = found.require("describe the container " + container.name);
    if (!is_same_sandbox(labels_in(at(described, "Config/Labels")), container.labels)) return;
    id = text_at(described, "Id");
  }
  api.remove_container(id, deadline);
}

}  // namespace

void Leftovers::remove(Api& api, const OwnContainer& container, const Deadline& deadline) {
  try {
    remove_if_own(api, container, deadline);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    containers_.push_back(container);
    throw;
  }
}

void Leftovers::retry(Api& api, const Deadline& deadline) {
  std::list<OwnContainer> containers;
  {
    const std::scoped_lock lock(mutex_);
    containers.swap(containers_);
  }
  try {
    for (; !containers.empty(); containers.pop_front())
      remove_if_own(api, containers.front(), deadline);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    containers_.splice(containers_.end(), containers);
  }
}

}  // namespace sandhost::bundled::docker

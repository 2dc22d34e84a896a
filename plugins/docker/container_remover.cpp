#include "docker/container_remover.hpp"

#include "common/json.hpp"

namespace sandhost::bundled::docker {
namespace {

// Anyone can take a name, so a container is removed only by its id.
void remove_if_own(EngineClient& client, const ContainerRef& container, const Deadline& deadline) {
  std::string id = container.id;
  if (id.empty()) {
    const EngineReply found =
        client.call({"GET", "/containers/" + container.name + "/json"}, deadline);
    if (found.status == 404) return;
    const Json& described = found.require("describe the container " + container.name);
    if (!is_same_sandbox(labels_in(at(described, "Config/Labels")), container.labels)) return;
    id = text_at(described, "Id");
  }
  client.remove_container(id, deadline);
}

}  // namespace

void ContainerRemover::remove(EngineClient& client, const ContainerRef& container,
                              const Deadline& deadline) {
  try {
    remove_if_own(client, container, deadline);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    containers_.push_back(container);
    throw;
  }
}

void ContainerRemover::retry(EngineClient& client, const Deadline& deadline) {
  std::list<ContainerRef> containers;
  {
    const std::scoped_lock lock(mutex_);
    containers.swap(containers_);
  }
  try {
    for (; !containers.empty(); containers.pop_front())
      remove_if_own(client, containers.front(), deadline);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    containers_.splice(containers_.end(), containers);
  }
}

}  // namespace sandhost::bundled::docker

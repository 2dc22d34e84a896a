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
    failed_.keep(container);
    throw;
  }
}

void ContainerRemover::retry(EngineClient& client, const Deadline& deadline) {
  failed_.retry([&](const ContainerRef& kept) { remove_if_own(client, kept, deadline); });
}

}  // namespace sandhost::bundled::docker

// The life of one container: creating it, starting it, asking how it ended, and removing it.
#pragma once

#include <sandhost/plugin.hpp>

#include <cstdint>
#include <memory>
#include <string>

#include "common/json.hpp"
#include "common/net/relay.hpp"
#include "docker/container_remover.hpp"
#include "docker/engine_client.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::docker {

// Owns a container, and removes it on destruction unless destroy() has been called.
class DockerSandbox : public plugin::Sandbox {
 public:
  // Sends nothing to the engine. `remover` must outlive the sandbox.
  DockerSandbox(std::shared_ptr<EngineClient> client, ContainerRemover& remover,
                ContainerRef container);
  DockerSandbox(const DockerSandbox&) = delete;
  DockerSandbox& operator=(const DockerSandbox&) = delete;
  ~DockerSandbox() override;

  const std::string& name() const { return container_.name; }

  // Creates the container from `body`, a request that ContainerSpec built. Throws Error.
  void create(const Json& body);
  // Starts the container, and returns the stream to its guest. `loop` must outlive the sandbox.
  // Throws Error.
  Fd start(RelayLoop& loop, const Deadline& deadline);

  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override;
  Fd resume(const sandhost_call& call) override;
  void destroy(const sandhost_call& call) override;

 private:
  const std::shared_ptr<EngineClient> client_;
  ContainerRemover& remover_;
  ContainerRef container_;
  // This stays true unless the engine says that it did not create the container.
  bool may_exist_ = true;
  // The Unix time at which the container started, by the engine's clock.
  int64_t started_at_ = 0;
  // The user that `resume` starts its process as.
  std::string attacher_user_;
  RelayLoop* loop_ = nullptr;
  std::unique_ptr<Relay> relay_;
};

}  // namespace sandhost::bundled::docker

// Builds the requests that create containers, to suit what the engine says that it can do.
#pragma once

#include <cstdint>
#include <string>

#include "common/container.hpp"
#include "common/json.hpp"
#include "docker/engine_client.hpp"
#include "docker/engine_limits.hpp"

namespace sandhost::bundled::docker {

// Immutable, so any thread may use it.
class ContainerSpec {
 public:
  // `info` is the engine's response to GET /info, and `guest_volume` names the guest's volume.
  // Throws Error for options that the engine cannot honour.
  ContainerSpec(const Json& options, const Json& info, const EngineClient& client,
                EngineLimits limits, const std::string& guest_volume);

  // Reports the isolation and the limits that these containers have.
  void describe(plugin::Report& report) const;
  // Returns whether the guests of these containers outlive a stream that breaks.
  bool is_resumable() const { return is_resumable_; }
  // Returns the request for a sandbox's container. Throws Error if a mount cannot be made.
  Json sandbox(const sandhost_sandbox_spec& spec, const Labels& labels, bool links_data) const;
  // Returns whether the options leave /mnt/data free to lead to the workspace.
  bool allows_data_link() const { return allows_data_link_; }
  // Returns the request for a container that is never started, and that mounts the guest's volume
  // writable so that the guest can be copied in.
  Json loader(const Labels& labels) const;
  // Returns the request for a container that is never started, and that mounts the volumes of the
  // container `sandbox` so that they can be handed over.
  Json volume_holder(const Labels& labels, const std::string& sandbox) const;
  Storage storage() const { return storage_; }
  unsigned user() const { return user_; }

 private:
  Json guest_mount(bool read_only) const;
  Json tmpfs_mounts(const plugin::FileRoom& room, bool links_data) const;

  std::string image_;
  std::string runtime_;
  unsigned user_;
  Storage storage_;
  std::string guest_volume_;
  Json mounts_ = Json::array();
  bool is_gvisor_;
  bool is_podman_;
  bool is_resumable_;
  bool covers_submounts_;
  bool checks_sources_;
  bool allows_data_link_;
  bool has_var_tmp_;
  EngineLimits limits_;
  uint64_t cpus_;
};

}  // namespace sandhost::bundled::docker

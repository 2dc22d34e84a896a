// What the engine is asked to make.
#pragma once

#include "common/container.hpp"
#include "docker/api.hpp"

namespace sandhost::bundled::docker {

class ContainerSpec {
 public:
  // `info` is the engine's. Throws Error for options that it cannot honour.
  ContainerSpec(const Json& options, const Json& info, const Api& api,
                const std::string& guest_volume);

  void describe(plugin::Report& report) const;
  Json sandbox(const sandhost_sandbox_spec& spec, const Labels& labels) const;
  // One that is never started, and through which the guest's volume can be written.
  Json loader(const Labels& labels) const;

 private:
  Json guest_mount(bool read_only) const;

  std::string image_;
  std::string runtime_;
  std::string user_;
  std::string guest_volume_;
  Json mounts_ = Json::array();
  bool is_gvisor_;
  bool is_podman_;
  bool covers_submounts_;
  bool checks_sources_;
  bool limits_memory_;
  bool limits_swap_;
  bool limits_cpus_;
  bool limits_processes_;
  uint64_t cpus_;
};

}  // namespace sandhost::bundled::docker

// What the cluster is asked to make.
#pragma once

#include "common/container.hpp"
#include "common/json.hpp"
#include "common/ownership.hpp"

namespace sandhost::bundled::gke {

inline constexpr const char* kScriptPath = "/.sandhost-request/script";

class Manifests {
 public:
  // Throws Error for options that cannot be honoured.
  Manifests(Json options, const std::string& guest_path);

  void describe(plugin::Report& report) const;
  const Json& options() const { return options_; }
  std::chrono::milliseconds attach_timeout() const;

  // The guest that serves, less how it gets its input.
  Strings guest_command(const sandhost_sandbox_spec& spec) const;
  const std::string& guest_name() const { return guest_.name; }
  Json guest_config_map() const;

  // Its first process is a keeper, which waits for the guest for `attach_timeout`. `deadline` is
  // how long the host may still take to start it.
  Json pod(const std::string& name, const sandhost_sandbox_spec& spec,
           Clock::duration deadline) const;
  // It mounts a ConfigMap of its own name, and ends at `lifetime` whatever happens.
  Json job(const std::string& name, const sandhost_sandbox_spec& spec,
           Clock::duration lifetime) const;
  static Json script_config_map(const Json& job, std::string_view script);

 private:
  Json pod_spec(const sandhost_sandbox_spec& spec, Strings command) const;
  Json container(const sandhost_sandbox_spec& spec, Strings command) const;
  Json resources(const sandhost_sandbox_spec& spec) const;
  void add_placement(Json& pod, bool has_gpus) const;

  Json options_;
  GuestBinary guest_;
  std::string runtime_class_;
  bool is_gvisor_;
  // RLIMIT_NPROC counts a user's processes on the whole kernel.
  bool limits_processes_;
};

}  // namespace sandhost::bundled::gke

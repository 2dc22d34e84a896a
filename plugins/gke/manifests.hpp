// Builds the Kubernetes objects that the plugin creates, from the backend's options.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "common/container.hpp"
#include "common/guests.hpp"
#include "common/json.hpp"
#include "common/ownership.hpp"

namespace sandhost::bundled::gke {

inline constexpr const char* kArchitectureLabel = "kubernetes.io/arch";

// What is decided for each pod, beside the sandbox's spec.
struct PodPlan {
  // The value of the id label, which is also part of each object's name.
  std::string id;
  std::string architecture;
  const GuestBinary& guest;
  // The value for the guest's --canary, or empty for no check.
  std::string canaries;

  std::string name() const { return "sandhost-" + id; }
};

// Immutable, so any thread may use it.
class Manifests {
 public:
  // `guest_path` is the host's own guest. Throws Error for options that cannot be honoured.
  Manifests(Json options, const std::string& guest_path);

  // Reports the isolation and the limits that these pods have.
  void describe(plugin::Report& report) const;
  const Json& options() const { return options_; }
  // Returns how long a running pod waits for its host to attach.
  std::chrono::milliseconds attach_timeout() const;
  const Guests& guests() const { return guests_; }
  bool has_runtime_class() const { return !runtime_class_.empty(); }
  // Returns the architecture that the option `node_selector` names, or an empty string.
  std::string selected_architecture() const;
  // Returns whether that option names a compute class. GKE refuses a selector for the architecture
  // beside a custom one, so such a pod may get a node of either architecture.
  bool has_compute_class() const;

  // Returns the command of the guest that runs the code. The caller adds the flag that says where
  // its input comes from.
  plugin::GuestCommand guest_command(const sandhost_sandbox_spec& spec) const;
  // Returns the ConfigMap that holds `guest`. Two guests would not fit in one.
  static Json guest_config_map(const GuestBinary& guest);

  // Returns a pod whose first process is the guest, which waits for the host to attach by exec.
  // `time_left` is how much longer the host may take to do that.
  Json pod(const PodPlan& plan, const sandhost_sandbox_spec& spec, Clock::duration time_left) const;
  // Returns a Job that replays the script in the ConfigMap of the same name. The cluster ends the
  // Job after `lifetime`, whatever happens to the host.
  Json job(const PodPlan& plan, const sandhost_sandbox_spec& spec, Clock::duration lifetime) const;
  // Returns the ConfigMap that holds `script`. It is owned by `job`, as the server returned it.
  static Json script_config_map(const Json& job, std::string_view script);

 private:
  Json pod_spec(const PodPlan& plan, const sandhost_sandbox_spec& spec,
                plugin::GuestCommand command) const;
  Json container(const sandhost_sandbox_spec& spec, const plugin::GuestCommand& command) const;
  Json resources(const sandhost_sandbox_spec& spec) const;
  Json writable_volume(const sandhost_sandbox_spec& spec) const;
  void add_placement(Json& pod, const std::string& architecture, bool has_gpus) const;

  Json options_;
  Guests guests_;
  std::string runtime_class_;
  bool is_gvisor_;
  Storage storage_;
  // RLIMIT_NPROC counts all of a user's processes on a kernel, so it works only if the sandbox has
  // a kernel or a user to itself.
  bool limits_processes_;
};

}  // namespace sandhost::bundled::gke

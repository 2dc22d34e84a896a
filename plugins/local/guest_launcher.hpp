// Starts the guest in the confinement library's sandboxes, directly or as a fork of a template.
#pragma once

#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "common/confinement/client/sandbox_launcher.hpp"
#include "local/options.hpp"
#include "local/visible_files.hpp"

namespace sandhost::bundled::local {

// Decides the guest's command line, and which limits the kernel enforces and which the guest does.
// It is thread-safe. It must be held in a shared_ptr, because each of its templates keeps it alive.
class GuestLauncher : public std::enable_shared_from_this<GuestLauncher> {
 public:
  // Takes everything that, if it changed, would make a launcher out of date.
  using Watch = std::function<void(const std::vector<ChangeWatcher::Subject>&)>;

  // Starts a helper whose root shows the first `gpus` of the options' GPUs. `watch` is called
  // before anything is mounted. Throws as SandboxLauncher's constructor does.
  GuestLauncher(const LocalOptions& options, bool use_namespaces, uint32_t gpus,
                const sandhost_call& call, const Watch& watch);

  // Starts a guest in a new sandbox. `server` is a template's fork server, or null for no template.
  plugin::Started make_sandbox(const sandhost_sandbox_spec& spec, const sandhost_call& call,
                               const confinement::ForkServerClient* server = nullptr);

  // Starts a template interpreter, and waits until it has loaded its modules. Throws plugin::Error,
  // with what the interpreter printed, if it ends first.
  std::unique_ptr<plugin::Template> make_template(const sandhost_template_spec& spec,
                                                  const sandhost_call& call);

  // Reports the isolation, how each limit is enforced, and which programs were found.
  void describe(plugin::Report& report) const;

  const confinement::SandboxLauncher& sandbox_launcher() const { return *launcher_; }

 private:
  bool is_disk_measured() const;
  confinement::SpawnRequest request_for(const sandhost_sandbox_spec& spec);
  void show_size(uint64_t memory_bytes, uint32_t millicpus, confinement::SpawnRequest& request);

  VisibleFiles visible_;
  std::shared_ptr<confinement::SandboxLauncher> launcher_;
  confinement::SpawnRequest base_request_;
  // Sandboxes take the CPUs in turn, so that they spread over the machine. So do those of hosts
  // that make only one.
  std::atomic<uint32_t> next_cpu_ = static_cast<uint32_t>(::getpid());
};

}  // namespace sandhost::bundled::local

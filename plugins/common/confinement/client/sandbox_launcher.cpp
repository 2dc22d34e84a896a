#include "common/confinement/client/sandbox_launcher.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "common/confinement/cleanup/private_folder.hpp"
#include "common/confinement/client/host_environment.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/process.hpp"

namespace sandhost::bundled::confinement {
namespace {

class ConfinedSandbox : public plugin::Sandbox {
 public:
  ConfinedSandbox(std::shared_ptr<SandboxLauncher> launcher, SandboxCgroups cgroups, Fd pidfd)
      : launcher_(std::move(launcher)), cgroups_(std::move(cgroups)), pidfd_(std::move(pidfd)) {}

  void inspect(const sandhost_call& /*call*/, sandhost_sandbox_state& state) override {
    state.out_of_memory_kills = cgroups_.out_of_memory_kills();
  }

  // The pidfd is of a pid namespace's first process, or of a supervisor. Either ends only after
  // every other process of the sandbox.
  void destroy(const sandhost_call& call) override {
    send_signal(pidfd_, launcher_->uses_namespaces() ? SIGKILL : SIGTERM);
    wait_for_fd(call, pidfd_.get(), POLLIN);
  }

 private:
  std::shared_ptr<SandboxLauncher> launcher_;
  SandboxCgroups cgroups_;
  Fd pidfd_;
};

}  // namespace

SandboxLauncher::SandboxLauncher(const LauncherOptions& options, const sandhost_call& call,
                                 const std::function<void(MountPlan&)>& plan_mounts)
    : use_namespaces_(options.use_namespaces), sandbox_user_(choose_sandbox_user()) {
  base_request_.options.landlock_abi = std::min(landlock::abi_version(), options.max_landlock_abi);
  if (!use_namespaces_ && base_request_.options.landlock_abi == 0) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "this kernel has no Landlock (it needs Linux 5.13, with landlock in the "
                        "lsm= boot option)");
  }
  start_helper(options.plugin_folder);
  plan_mounts(mount_plan_.emplace(use_namespaces_, sandbox_user_ != 0));
  cgroups_.emplace(options.cgroup);
  const HelperConfig config = make_config(options);
  fork_server_->send_config(config);
  fill_base_request(config);
  if (std::string unused; !fork_server_->wait_until_ready(call, Fd(), unused)) {
    throw std::runtime_error("the sandbox's helper died as it started");
  }
}

void SandboxLauncher::start_helper(const std::string& plugin_folder) {
  const Strings arguments{plugin_folder + "/sandhost-local-helper",
                          use_namespaces_ ? "namespaces" : "landlock",
                          std::to_string(sandbox_user_), SANDHOST_VERSION};
  SocketPair sockets = make_socket_pair(SOCK_SEQPACKET);
  const Fd host = open_pidfd(::getpid());
  std::array<char*, 1> no_environment{};
  helper_.emplace(arguments, std::vector{-1, -1, -1, sockets.far.get(), host.get()},
                  no_environment.data());
  fork_server_.emplace(std::move(sockets.near));
}

HelperConfig SandboxLauncher::make_config(const LauncherOptions& options) const {
  HelperConfig config{
      .guest = options.guest,
      .fork_library = options.fork_library,
      .workspace = use_namespaces_ ? "/workspace" : folder_for_workspaces(sandbox_user_ != 0),
      .group = options.group,
      .cgroups = cgroups_->paths(),
      .entries = mount_plan_->entries(),
      .hidden_paths = mount_plan_->hidden_paths(),
      .owner = use_namespaces_ ? "" : describe_owner()};
  for (const RootEntry& entry : config.entries) {
    // An interpreter that is installed under /workspace cannot be moved, so the workspace moves.
    if (use_namespaces_ && is_within(entry.target, "/workspace")) config.workspace = "/sandbox";
  }
  return config;
}

void SandboxLauncher::fill_base_request(const HelperConfig& config) {
  base_request_.workspace = config.workspace;
  base_request_.environment = {"USER=sandbox", "PATH=" + mount_plan_->search_path()};
  for (const RootEntry& entry : config.entries) {
    if (is_within(entry.target, "/tmp")) base_request_.mounts_under_tmp.push_back(entry.target);
  }
}

plugin::Started SandboxLauncher::launch(const SpawnRequest& request, SocketPair stream,
                                        std::vector<int> fds, const sandhost_sandbox_spec& spec,
                                        const sandhost_call& call, const ForkServerClient* server) {
  // The constructor must not sweep, because a dry run of `sandhost gc` makes a launcher too.
  std::call_once(has_swept_, [this] { cgroups_->remove_abandoned(false); });
  SandboxCgroups cgroups = cgroups_->make(spec);
  Fd events;
  if (request.options.has_memory_events) {
    events.reset(
        check(::open(cgroups.events_file.c_str(), O_RDONLY | O_CLOEXEC), cgroups.events_file));
    fds.push_back(events.get());
  }
  for (const Fd& file : cgroups.join_files) fds.push_back(file.get());
  Fd pidfd = (server ? *server : *fork_server_).spawn(call, request, stream.far, fds);
  cgroups.join_files.clear();
  return {
      std::make_unique<ConfinedSandbox>(shared_from_this(), std::move(cgroups), std::move(pidfd)),
      std::move(stream.near)};
}

}  // namespace sandhost::bundled::confinement

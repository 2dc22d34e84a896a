#include "common/confinement/client/sandbox_launcher.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "common/confinement/client/disk_folder.hpp"
#include "common/confinement/client/host_environment.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/process.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::confinement {
namespace {

// A manager answers within milliseconds unless it is stuck, and limits can be enforced without it.
constexpr uint64_t kScopeTimeoutMs = 15000;

CgroupSites sites_for(const std::string& option) {
  if (option == "auto") return find_own_sites();
  if (option == "none") return {.problem = "the option `cgroup` is none"};
  return {.sites = {site_at(option)}};
}

class ConfinedSandbox : public plugin::Sandbox {
 public:
  ConfinedSandbox(std::shared_ptr<SandboxLauncher> launcher, SandboxCgroups cgroups,
                  std::unique_ptr<PrivateFolder> folder, Fd pidfd)
      : launcher_(std::move(launcher)),
        cgroups_(std::move(cgroups)),
        folder_(std::move(folder)),
        pidfd_(std::move(pidfd)) {}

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
  std::unique_ptr<PrivateFolder> folder_;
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
  // The search may move this process to another cgroup, where the helper should then start.
  CgroupSites sites = sites_for(options.cgroup);
  if (sites.wants_scope) sites = start_helper_in_scope(options, call, sites.problem);
  if (!helper_) start_helper(options.plugin_folder);
  plan_mounts(mount_plan_.emplace(use_namespaces_, sandbox_user_ != 0));
  if (options.is_on_disk) prepare_disk(options.storage_folder);
  HelperConfig config = make_config(options);
  // The cgroups are only named here, so that they can be made while the helper builds the root.
  const std::string name = new_cgroup_name();
  for (const CgroupSite& site : sites.sites) config.cgroups.push_back(site.folder + "/" + name);
  fork_server_->send_config(config);
  cgroups_.emplace(std::move(sites), name);
  if (options.cgroup != "auto" && options.cgroup != "none" && cgroups_->limits() == 0) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "cannot make cgroups under '" + options.cgroup +
                            "': it must be a cgroup v2 folder that this user may write to, with "
                            "controllers in its cgroup.subtree_control. Or set `cgroup` to auto");
  }
  fill_base_request(config);
  if (std::string unused; !fork_server_->wait_until_ready(call, Fd(), unused)) {
    throw std::runtime_error("the sandbox's helper died as it started");
  }
}

void SandboxLauncher::start_helper(const std::string& plugin_folder, const ScopeCommand* scope,
                                   int errors) {
  Strings arguments = scope ? scope->arguments : Strings();
  arguments.insert(arguments.end(),
                   {plugin_folder + "/" + kHelperName, use_namespaces_ ? "namespaces" : "landlock",
                    std::to_string(sandbox_user_), SANDHOST_VERSION});
  if (scope) arguments.emplace_back("in-scope");
  const Strings environment = scope ? scope->environment : Strings();
  SocketPair sockets = make_socket_pair(SOCK_SEQPACKET);
  const Fd host = open_pidfd(::getpid());
  helper_.emplace(arguments, std::vector{-1, -1, errors, sockets.far.get(), host.get()},
                  c_str_array(environment).data());
  fork_server_.emplace(std::move(sockets.near));
}

// An ordinary user may move a process only within one delegated tree, so the fork server, whose
// children join the sandboxes' cgroups, has to start in the scope. If systemd gives no scope, no
// helper is left running, and the result says why.
CgroupSites SandboxLauncher::start_helper_in_scope(const LauncherOptions& options,
                                                   const sandhost_call& call,
                                                   const std::string& why_needed) {
  const auto without_scope = [&](const std::string& reason) {
    return CgroupSites{.problem = why_needed + ", and " + reason +
                                  ". Run the host in a login session, or alone in a unit with "
                                  "Delegate=yes"};
  };
  const std::optional<ScopeCommand> scope = find_scope_command();
  if (!scope) return without_scope("this user has no systemd manager to ask for a scope");
  SocketPair errors = make_socket_pair(SOCK_STREAM);
  start_helper(options.plugin_folder, &*scope, errors.far.get());
  errors.far.reset();
  sandhost_call brief = call;
  brief.timeout_ms = std::min(call.timeout_ms / 2, kScopeTimeoutMs);
  std::string printed;
  try {
    if (const auto memberships = fork_server_->wait_until_ready(brief, errors.near, printed)) {
      return find_sites_in_scope(scope->unit, *memberships);
    }
  } catch (const plugin::Error& error) {
    helper_->kill();
    pollfd cancelled{call.cancel_fd, POLLIN, 0};
    if (error.code() != SANDHOST_INTERRUPTED || ::poll(&cancelled, 1, 0) > 0) throw;
    printed = "it did not answer in time";
  }
  fork_server_.reset();
  helper_.reset();
  std::ranges::replace(printed, '\n', ' ');
  return without_scope("systemd gave no scope (" + trimmed(printed) + ")");
}

void SandboxLauncher::require_cgroups_of(const SandboxLauncher& earlier) const {
  if ((earlier.cgroups().limits() & ~cgroups().limits()) == 0) return;
  throw plugin::Error(SANDHOST_UNAVAILABLE,
                      "a new helper lacks the cgroups that the last one had: " +
                          cgroups().describe_place() + ". Restart the host to go on without them");
}

void SandboxLauncher::prepare_disk(const std::string& folder_option) {
  disk_folder_ = choose_disk_folder(
      folder_option,
      {.runs_programs = true, .is_written_by_anyone = !use_namespaces_ && sandbox_user_ != 0});
  for (const RootEntry& entry : mount_plan_->entries()) {
    if (entry.kind != RootEntry::Kind::bind) continue;
    const std::string shown = real_path(entry.source);
    if (shown.empty() || !is_within(disk_folder_, shown)) continue;
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "sandboxes could read each other's files in " + disk_folder_ +
                            ", because they are shown " + entry.source +
                            "; name another folder in the option `storage_folder`");
  }
  // Without namespaces, each sandbox's supervisor makes and removes its folder.
  if (!use_namespaces_) return;
  storage_.emplace(disk_folder_, describe_owner());
  if (sandbox_user_) storage_->admit_group(sandbox_user_);
}

// The code owns only the two subfolders, so it cannot change the paths by which they are removed.
std::unique_ptr<PrivateFolder> SandboxLauncher::make_sandbox_folder() const {
  auto folder = std::make_unique<PrivateFolder>(storage_->path(), describe_owner());
  for (const char* name : {"/work", "/tmp"}) {
    const std::string path = folder->path() + name;
    check(::mkdir(path.c_str(), 0700), path);
    check(::chmod(path.c_str(), 0755), path);
    if (sandbox_user_) check(::chown(path.c_str(), sandbox_user_, sandbox_user_), path);
  }
  if (sandbox_user_) folder->admit_group(sandbox_user_);
  return folder;
}

HelperConfig SandboxLauncher::make_config(const LauncherOptions& options) const {
  std::string workspace = use_namespaces_ ? mount_plan_->workspace() : disk_folder_;
  if (workspace.empty()) workspace = folder_for_workspaces(sandbox_user_ != 0);
  return {.guest = options.guest,
          .fork_library = options.fork_library,
          .workspace = workspace,
          .storage = storage_ ? storage_->path() : "",
          .group = options.group,
          .entries = mount_plan_->entries(),
          .hidden_paths = mount_plan_->hidden_paths(),
          .etc_manifest = mount_plan_->etc_manifest(),
          .owner = use_namespaces_ ? "" : describe_owner()};
}

void SandboxLauncher::fill_base_request(const HelperConfig& config) {
  base_request_.workspace = config.workspace;
  base_request_.environment = {"USER=sandbox", "PATH=" + mount_plan_->search_path()};
  for (const RootEntry& entry : config.entries) {
    if (is_within(entry.target, "/tmp")) base_request_.mounts_under_tmp.push_back(entry.target);
  }
}

// The constructor must not sweep, because a dry run of `sandhost gc` makes a launcher too. The
// sweep has a thread of its own, so that the first run does not wait for it.
void SandboxLauncher::sweep_once() {
  std::call_once(has_swept_, [this] {
    sweep_ = std::async(std::launch::async | std::launch::deferred,
                        [this] { cgroups_->remove_abandoned(false); });
  });
}

plugin::Started SandboxLauncher::launch(SpawnRequest request, SocketPair stream,
                                        std::vector<int> fds, const sandhost_sandbox_spec& spec,
                                        const sandhost_call& call, const ForkServerClient* server) {
  sweep_once();
  SandboxCgroups cgroups = cgroups_->make(spec);
  std::unique_ptr<PrivateFolder> folder;
  if (storage_) {
    folder = make_sandbox_folder();
    request.disk_folder = kStoragePath + folder->path().substr(storage_->path().size());
  }
  Fd events;
  if (request.options.has_memory_events) {
    events.reset(
        check(::open(cgroups.events_file.c_str(), O_RDONLY | O_CLOEXEC), cgroups.events_file));
    fds.push_back(events.get());
  }
  for (const Fd& file : cgroups.join_files) fds.push_back(file.get());
  Fd pidfd = (server ? *server : *fork_server_).spawn(call, request, stream.far, fds);
  cgroups.join_files.clear();
  return {std::make_unique<ConfinedSandbox>(shared_from_this(), std::move(cgroups),
                                            std::move(folder), std::move(pidfd)),
          std::move(stream.near)};
}

}  // namespace sandhost::bundled::confinement

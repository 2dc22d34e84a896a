// The entry point of the confinement library, with which a plugin starts confined programs.
#pragma once

#include <sandhost/plugin.hpp>

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/child_process.hpp"
#include "common/confinement/cleanup/private_folder.hpp"
#include "common/confinement/client/cgroups.hpp"
#include "common/confinement/client/fork_server_client.hpp"
#include "common/confinement/client/mount_plan.hpp"
#include "common/confinement/client/namespaces_advice.hpp"
#include "common/confinement/client/systemd_scope.hpp"
#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/protocol/spawn_request.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// The settings of a SandboxLauncher that do not concern what sandboxes see.
struct LauncherOptions {
  // The folder that holds sandhost-local-helper, and the path of the guest.
  std::string plugin_folder;
  std::string guest;
  // The path of the library that templates load, or an empty string if there will be no templates.
  std::string fork_library;
  // If this is false, sandboxes are confined with Landlock and seccomp alone.
  bool use_namespaces = true;
  uint32_t max_landlock_abi = UINT32_MAX;
  // Where cgroups are made: "auto", "none" or a cgroup v2 folder.
  std::string cgroup = "auto";
  // A supplementary group that sandboxes keep when the host is root, or zero for none.
  unsigned group = 0;
  // Whether each sandbox's workspace and /tmp are on disk, and the option `storage_folder`.
  bool is_on_disk = false;
  std::string storage_folder{};
};

// Owns a running helper, with its read-only root and its cgroups, and makes sandboxes there. It is
// thread-safe. It must be held in a shared_ptr, because each of its sandboxes keeps it alive.
class SandboxLauncher : public std::enable_shared_from_this<SandboxLauncher> {
 public:
  // Starts the helper, and waits until it is ready. `plan_mounts` adds what sandboxes should see
  // beyond the system's files. It runs before anything is mounted. Throws
  // NamespacesDenied if namespaces are wanted and denied, and another exception on any other
  // failure.
  SandboxLauncher(const LauncherOptions& options, const sandhost_call& call,
                  const std::function<void(MountPlan&)>& plan_mounts);

  // Returns a request that suits this launcher's root. The caller copies it, and adds the program's
  // arguments and its limits.
  const SpawnRequest& base_request() const { return base_request_; }

  // Makes a sandbox in new cgroups, which enforce those limits of `spec` that they can. The program
  // gets `stream.far` as its fds 0 to 2, and copies of `fds` after them. The result owns the
  // sandbox and `stream.near`. `server` is a template's fork server, or null for the helper's own.
  plugin::Started launch(SpawnRequest request, SocketPair stream, std::vector<int> fds,
                         const sandhost_sandbox_spec& spec, const sandhost_call& call,
                         const ForkServerClient* server = nullptr);

  // Throws plugin::Error if this launcher's cgroups enforce less than those of `earlier`, as when
  // systemd gave it no scope. A backend has reported the limits of its first launcher.
  void require_cgroups_of(const SandboxLauncher& earlier) const;

  // Returns whether the helper's fork server has died, after which no sandbox can be made.
  bool is_gone() const { return fork_server_->is_gone(); }
  bool uses_namespaces() const { return use_namespaces_; }
  // Returns the folder on disk below which sandboxes' files are, or an empty string.
  const std::string& disk_folder() const { return disk_folder_; }
  const MountPlan& mount_plan() const { return *mount_plan_; }
  const BackendCgroups& cgroups() const { return *cgroups_; }
  // Returns the helper's own fork server, for starting a template, which needs no cgroups.
  const ForkServerClient& fork_server() const { return *fork_server_; }

 private:
  void start_helper(const std::string& plugin_folder, const ScopeCommand* scope = nullptr,
                    int errors = -1);
  CgroupSites start_helper_in_scope(const LauncherOptions& options, const sandhost_call& call,
                                    const std::string& why_needed);
  void prepare_disk(const std::string& folder_option);
  std::unique_ptr<PrivateFolder> make_sandbox_folder() const;
  HelperConfig make_config(const LauncherOptions& options) const;
  void fill_base_request(const HelperConfig& config);
  void sweep_once();

  bool use_namespaces_;
  unsigned sandbox_user_;
  std::optional<MountPlan> mount_plan_;
  SpawnRequest base_request_;
  std::string disk_folder_;
  std::once_flag has_swept_;
  // The order of these members matters to the destructor. Closing the socket ends the helper, and
  // only after that are the cgroups and the storage empty.
  std::optional<PrivateFolder> storage_;
  std::optional<BackendCgroups> cgroups_;
  std::optional<ChildProcess> helper_;
  std::optional<ForkServerClient> fork_server_;
  // The future's destructor waits for the sweep.
  std::future<void> sweep_;
};

}  // namespace sandhost::bundled::confinement

// The `confine` job applies a policy's filesystem and process sections, and opens the proxy's port.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "jobs/job.hpp"
#include "jobs/proxy_setup.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "jobs/tool_folder.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "processes/environment.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

using landlock::Access;

[[noreturn]] void refuse(const std::string& why) {
  throw JobError(ErrorCode::refused, why);
}

void require_id(const char* key, uint32_t wanted, uint32_t own) {
  if (wanted == 0 || wanted == own) return;
  refuse(std::string("it cannot enforce the policy's process.") + key + ", because code runs as " +
         std::to_string(own) + " here; use `sandbox`, or the backend's option `user`");
}

// Maps the policy's /sandbox and /tmp to where those folders are in this sandbox.
std::string map_policy_path(const std::string& path, const SandboxState& sandbox) {
  for (const auto& [name, place] :
       {std::pair<std::string, std::string>{"/sandbox", sandbox.workspace.path()},
        {"/tmp", temporary_folder()}}) {
    if ((path + "/").starts_with(name + "/")) return place + path.substr(name.size());
  }
  return path;
}

void restrict_files(SandboxState& sandbox, JobChannel& channel,
                    const protocol::Confinement& wanted) {
  const uint32_t abi = landlock::abi_version();
  if (abi < 1 && wanted.needs_landlock)
    refuse(
        "the policy's landlock.compatibility is hard_requirement, and there is no Landlock here; "
        "use best_effort, or another backend");
  if (abi < 1)
    return channel.warn(
        "the policy's filesystem_policy was not applied: there is no Landlock here");

  landlock::Ruleset rules(abi, landlock::Scope::files);
  // A policy's read_only restricts only reading and writing, so a device there keeps its ioctls.
  constexpr Access kReadOnly = Access::read_and_ioctl;
  const auto allow_listed = [&](const std::string& listed, Access access) {
    const std::string path = map_policy_path(listed, sandbox);
    if (!rules.allow(path, access) && wanted.needs_landlock) {
      refuse("the policy's path " + in_quotes(path) +
             " does not exist here, and landlock.compatibility is hard_requirement");
    }
  };
  for (const std::string& path : wanted.read_only) allow_listed(path, kReadOnly);
  for (const std::string& path : wanted.read_write) allow_listed(path, Access::all);
  // The interpreter must read the script, which is in the workspace.
  rules.allow(sandbox.workspace.path(), kReadOnly);
  // Tools work under any policy. The code can open their FIFOs, but cannot make a file there.
  if (const Fd tools = open_parent_of_tool_folders()) rules.allow(tools, Access::device);
  const bool has_proxy = !wanted.ca_certificate.empty();
  if (has_proxy) {
    // OpenShell adds these paths to a policy that has network rules.
    for (const char* path : {"/usr", "/lib", "/etc", "/proc", "/app", "/var/log", "/dev/urandom"})
      rules.allow(path, kReadOnly);
    rules.allow(temporary_folder(), Access::all);
    // The proxy's files are in /tmp even if $TMPDIR is elsewhere.
    rules.allow(std::string(protocol::kEgressFolder), kReadOnly);
  }
  if (has_proxy || std::ranges::count(wanted.read_only, "/usr") > 0) {
    for (const std::string& path : sandbox.options.system_paths) rules.allow(path, kReadOnly);
  }
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  sandbox.processes.restrict_to(std::move(rules).release());
}

}  // namespace

JobPtr start_confine(SandboxState& sandbox, JobChannel& channel,
                     const protocol::Confinement& wanted) {
  require_id("run_as_user", wanted.user, ::getuid());
  require_id("run_as_group", wanted.group, ::getgid());
  if (!wanted.ca_certificate.empty()) set_up_proxy(sandbox, wanted);
  if (wanted.restricts_files) restrict_files(sandbox, channel, wanted);
  channel.end();
  return nullptr;
}

}  // namespace sandhost::guest

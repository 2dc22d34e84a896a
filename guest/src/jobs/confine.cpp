// The `confine` job: applies a policy's filesystem and process sections, and opens the proxy's
// port.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "jobs/job.hpp"
#include "landlock/ruleset.hpp"
#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

using landlock::Access;

[[noreturn]] void refuse(const std::string& why) {
  throw Failure("Refused", why);
}

void require_id(const char* key, uint32_t wanted, uint32_t own) {
  if (wanted == 0 || wanted == own) return;
  refuse(std::string("it cannot enforce the policy's process.") + key + ", because code runs as " +
         std::to_string(own) + " here; use `sandbox`, or the backend's option `user`");
}

// Maps the policy's /sandbox and /tmp to where those folders are in this sandbox.
std::string as_seen_here(const std::string& path, const Sandbox& sandbox) {
  for (const auto& [name, place] :
       {std::pair<std::string, std::string>{"/sandbox", sandbox.workspace.path()},
        {"/tmp", temporary_folder()}}) {
    if ((path + "/").starts_with(name + "/")) return place + path.substr(name.size());
  }
  return path;
}

void restrict_files(Sandbox& sandbox, Channel& channel, const protocol::Confinement& wanted) {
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
    const std::string path = as_seen_here(listed, sandbox);
    if (!rules.allow(path, access) && wanted.needs_landlock) {
      refuse("the policy's path " + in_quotes(path) +
             " does not exist here, and landlock.compatibility is hard_requirement");
    }
  };
  for (const std::string& path : wanted.read_only) allow_listed(path, kReadOnly);
  for (const std::string& path : wanted.read_write) allow_listed(path, Access::all);
  // The interpreter must read the script, which is in the workspace.
  rules.allow(sandbox.workspace.path(), kReadOnly);
  const bool has_proxy = !wanted.authority.empty();
  if (has_proxy) {
    // OpenShell adds these paths to a policy that has network rules.
    for (const char* path : {"/usr", "/lib", "/etc", "/proc", "/app", "/var/log", "/dev/urandom"})
      rules.allow(path, kReadOnly);
    rules.allow(temporary_folder(), Access::all);
  }
  if (has_proxy || std::ranges::count(wanted.read_only, "/usr") > 0) {
    for (const std::string& path : sandbox.options.system_paths) rules.allow(path, kReadOnly);
  }
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  sandbox.children.restrict_to(Fd(std::move(rules).release().release()));
}

void write_new(const std::string& path, std::string_view content) {
  write_all(*Fd(check(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), path)),
            content, path);
}

// Puts `folder` first in a search path. `name` ends with "=".
void add_to_list(Strings& environment, const std::string& name, const std::string& folder) {
  const auto found = std::ranges::find_if(
      environment, [&](const std::string& each) { return each.starts_with(name); });
  if (found == environment.end()) return environment.push_back(name + folder);
  found->insert(name.size(), folder + ":");
}

void open_proxy(Sandbox& sandbox, const protocol::Confinement& wanted) {
  const std::string folder(protocol::kEgressFolder);
  ::mkdir(folder.c_str(), 0755);
  ::mkdir((folder + "/python").c_str(), 0755);
  write_new(folder + "/authorities.pem",
            wanted.authority +
                (wanted.trusts_others ? read_whole("/etc/ssl/certs/ca-certificates.crt") : ""));
  write_new(folder + "/proxy.js", wanted.node_script);
  add_to_list(sandbox.environment, "PYTHONPATH=", folder + "/python");
  add_to_list(sandbox.environment, "PATH=", folder + "/python/bin");

  // The policy's binaries are resolved here, before any code can make a symlink of its own.
  for (const std::string& name : wanted.binaries) {
    const Fd program(::open(name.c_str(), O_PATH | O_CLOEXEC));
    const std::string real = read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(*program));
    if (!real.empty() && real != name) sandbox.aliases.emplace(real, name);
  }
  sandbox.proxy_listener = Fd(
      check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "the proxy's port"));
  const sockaddr_in address{AF_INET, htons(protocol::kProxyPort), {htonl(INADDR_LOOPBACK)}};
  check(
      ::bind(*sandbox.proxy_listener, reinterpret_cast<const sockaddr*>(&address), sizeof address),
      "the proxy's port");
  check(::listen(*sandbox.proxy_listener, SOMAXCONN), "the proxy's port");
}

}  // namespace

void confine(Sandbox& sandbox, Channel& channel, const protocol::Confinement& wanted) {
  require_id("run_as_user", wanted.user, ::getuid());
  require_id("run_as_group", wanted.group, ::getgid());
  if (!wanted.authority.empty()) open_proxy(sandbox, wanted);
  if (wanted.restricts_files) restrict_files(sandbox, channel, wanted);
}

}  // namespace sandhost::guest

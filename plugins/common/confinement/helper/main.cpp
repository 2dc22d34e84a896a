// usage: sandhost-local-helper namespaces|landlock USER VERSION [in-scope]
//
// The helper does the work that a plugin must not do in the embedder's process. It starts a fork
// server, waits for the host to end, and then kills the server and removes the backend's cgroups
// and files.
// With namespaces, the server is the first process of a pid namespace that holds every sandbox, so
// they all end when it does.
//
// With `in-scope`, systemd-run has started the helper, which first tells the plugin its cgroups.
#include <fcntl.h>
#include <grp.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>

#include "common/confinement/cleanup/cgroups.hpp"
#include "common/confinement/cleanup/private_folder.hpp"
#include "common/confinement/fallback/fallback_server.hpp"
#include "common/confinement/helper/namespaces.hpp"
#include "common/confinement/helper/root_filesystem.hpp"
#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/spawn/fork_server.hpp"
#include "common/confinement/spawn/restrictions.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/process.hpp"
#include "posix/process.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::bundled::confinement {
namespace {

// The plugin passes a pidfd of the host here.
constexpr int kHostPidfd = 4;
constexpr rlim_t kUsualOpenFiles = 1024;

struct HelperArguments {
  bool use_namespaces;
  // The user that sandboxes run as. Zero means the user who started the helper.
  unsigned sandbox_user;
  // These ids are read before the server enters a user namespace, in which they are not yet mapped.
  unsigned own_uid = ::geteuid();
  unsigned own_gid = ::getegid();
};

// What the helper removes once every sandbox has ended.
struct HelperLeftovers {
  Strings cgroups;
  std::optional<PrivateFolder> storage;
};

// What code inherits should not depend on who started the host.
void reset_inherited_state() {
  ::setsid();
  ::umask(022);
  check(::chdir("/"), "/");
  check(::close_range(kHostPidfd + 1, UINT_MAX, 0), "close_range (sandhost needs Linux 5.13)");
  set_open_file_limit(kUsualOpenFiles);
}

void give_up_root(unsigned user, gid_t group) {
  if (user == 0) return;
  const std::string subject = "cannot give up root for user " + std::to_string(user);
  check(::setgroups(group ? 1 : 0, &group), subject);
  check(::setresgid(user, user, user), subject);
  check(::setresuid(user, user, user), subject);
}

// A kernel that offers filters finds fault with only the address.
void require_seccomp() {
  if (::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, nullptr) < 0 && errno != EFAULT) fail("seccomp");
}

std::optional<HelperConfig> receive_config(const Fd& parent) {
  const auto message = receive_message(parent.get());
  return message ? std::optional(HelperConfig::decode(message->bytes)) : std::nullopt;
}

void serve_with_namespaces(const HelperArguments& arguments, const Fd& parent) {
  try {
    if (arguments.sandbox_user == 0) map_own_user(arguments.own_uid, arguments.own_gid);
  } catch (const std::exception& error) {
    throw NamespacesDenied(error.what());
  }
  // The plugin is still working out the configuration.
  begin_root();
  const std::optional<HelperConfig> config = receive_config(parent);
  if (!config) return;
  enter_root(*config);
  give_up_root(arguments.sandbox_user, config->group);
  // A child can write its own uid_map only if it is dumpable.
  ::prctl(PR_SET_DUMPABLE, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before the death signal was set.
  pollfd parent_closed{parent.get(), POLLIN, 0};
  if (::poll(&parent_closed, 1, 0) != 0) return;
  require_nesting();
  require_seccomp();
  // The filter takes 0.3 ms to load, in which the plugin can prepare its first request.
  send_reply(kRequestFd, ReplyCode::ok);
  seccomp::install_allowlist_filter();
  run_fork_server(nullptr);
}

void serve_without_namespaces(const HelperArguments& arguments, const Fd& parent) {
  const std::optional<HelperConfig> config = receive_config(parent);
  if (!config) return;
  const FallbackFiles files{
      Fd(check(::open(config->guest.c_str(), O_PATH | O_CLOEXEC), config->guest)),
      EtcManifest::decode(read_file(config->etc_manifest))};
  give_up_root(arguments.sandbox_user, config->group);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  run_fallback_server(*config, files);
}

// Runs in the server's process. `parent` sends one message once it has mapped the users, and then
// the configuration.
void run_server(const HelperArguments& arguments, const Fd& parent) {
  // Sandboxes inherit this score, so a machine that is short of memory ends them and not the host.
  // It leaves room for a process that saves a session's state to go before its interpreter.
  write_kernel_file(AT_FDCWD, "/proc/self/oom_score_adj", "500");
  if (!receive_message(parent.get())) return;
  arguments.use_namespaces ? serve_with_namespaces(arguments, parent)
                           : serve_without_namespaces(arguments, parent);
}

// Runs `work`, sends any exception to the plugin as a reply, and returns an exit status.
int run_and_report(const auto& work) {
  try {
    work();
    return 0;
  } catch (const NamespacesDenied& error) {
    send_reply(kRequestFd, ReplyCode::namespaces_denied, error.what());
  } catch (const std::exception& error) {
    send_reply(kRequestFd, ReplyCode::failed, error.what());
  }
  return 1;
}

// Starts the server, and kills it when the host ends or closes its socket. Sets `leftovers` as soon
// as they are known, so that the caller can remove them even after an exception.
void start_and_watch_server(const HelperArguments& arguments, HelperLeftovers& leftovers) {
  reset_inherited_state();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  SocketPair to_server = make_socket_pair(SOCK_SEQPACKET);
  const pid_t server = fork_into_namespaces(
      arguments.use_namespaces ? CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID : 0);
  if (server == 0) {
    to_server.near.reset();
    ::close(kHostPidfd);
    ::_exit(run_and_report([&] { run_server(arguments, to_server.far); }));
  }
  to_server.far.reset();
  if (arguments.use_namespaces && arguments.sandbox_user != 0) map_every_user(server);
  send_reply(to_server.near.get(), ReplyCode::ok);
  const auto config = receive_message(kRequestFd);
  if (!config) return;
  const HelperConfig decoded = HelperConfig::decode(config->bytes);
  leftovers.cgroups = decoded.cgroups;
  if (!decoded.storage.empty()) leftovers.storage.emplace(decoded.storage);
  send_message(to_server.near.get(), config->bytes, {});

  // A service manager signals every process at once. The helper must outlive the host to clean up.
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) std::ignore = ::signal(number, SIG_IGN);
  const Fd server_pidfd = open_pidfd(server);
  // The host's pidfd is watched as well as its socket, because a fork of the host may hold the
  // socket open.
  std::array<pollfd, 3> ends{
      {{kHostPidfd, POLLIN, 0}, {kRequestFd, POLLRDHUP, 0}, {server_pidfd.get(), POLLIN, 0}}};
  TEMP_FAILURE_RETRY(::poll(ends.data(), ends.size(), -1));
  ::kill(server, SIGKILL);
}

int run_helper(std::string_view isolation, const char* user, std::string_view version,
               bool is_in_scope) {
  HelperLeftovers leftovers;
  const int status = run_and_report([&] {
    // A host starts a new helper when its venv is replaced, and sandhost may be in that venv.
    if (version != SANDHOST_VERSION) {
      throw std::runtime_error("another version of sandhost has been installed; restart this host");
    }
    if (is_in_scope) send_reply(kRequestFd, ReplyCode::ok, read_file("/proc/self/cgroup"));
    start_and_watch_server({.use_namespaces = isolation == "namespaces",
                            .sandbox_user = static_cast<unsigned>(std::stoul(user))},
                           leftovers);
  });
  while (::wait(nullptr) > 0) {
  }
  for (const std::string& cgroup : leftovers.cgroups) remove_cgroup(cgroup);
  return status;
}

}  // namespace
}  // namespace sandhost::bundled::confinement

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) return 2;
  return sandhost::bundled::confinement::run_helper(argv[1], argv[2], argv[3], argc == 5);
}

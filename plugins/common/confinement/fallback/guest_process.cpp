#include "common/confinement/fallback/guest_process.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/guest.h>

#include <exception>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "common/confinement/helper/hidden_paths.hpp"
#include "common/confinement/spawn/restrictions.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/process.hpp"
#include "posix/process.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::bundled::confinement {
namespace {

using landlock::Access;
using landlock::Ruleset;

// An fd that must survive arrange_fds is copied to this number or above.
constexpr int kFirstSpareFd = 10;

struct WritableFolders {
  std::string workspace;
  std::string tmp;
};

// Python must list a folder to import from it, and Landlock passes that right down. The names of
// hidden files can therefore be listed, though none of the files can be opened.
void allow_all_but_hidden(Ruleset& rules, const std::string& path, const HiddenPaths& hidden) {
  const bool holds_hidden = hidden.has_any_within(path);
  // A symlink is not followed, because its target gets a rule of its own if it is to be shown.
  const Fd file(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (file) rules.allow(file, holds_hidden ? Access::list : Access::read);
  if (!holds_hidden) return;
  for (const std::string& each : hidden.shown_in(path)) allow_all_but_hidden(rules, each, hidden);
}

// Programs find their settings by listing their own folder in /etc, so that is allowed too.
void allow_etc(const EtcManifest& manifest, std::initializer_list<Ruleset*> rulesets) {
  constexpr size_t kTopLength = std::string_view("/etc/").size();
  std::string listed;
  for (const auto& [path, changed] : manifest.files) {
    const Fd file(::open(path.c_str(), O_PATH | O_CLOEXEC));
    struct stat status{};
    if (::fstat(file.get(), &status) < 0 ||
        std::cmp_not_equal((status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec,
                           changed)) {
      continue;
    }
    const std::string top = path.substr(0, path.find('/', kTopLength));
    const bool is_new_folder = top != path && top != std::exchange(listed, top);
    for (Ruleset* rules : rulesets) {
      rules->allow(file, Access::read);
      if (is_new_folder) rules->allow(top, Access::list);
    }
  }
}

Ruleset make_ruleset(const HelperConfig& config, const WritableFolders& writable, uint32_t abi,
                     landlock::Scope scope) {
  Ruleset rules(abi, scope);
  for (const RootEntry& entry : config.entries) {
    if (entry.kind == RootEntry::Kind::symlink) continue;
    if (config.hidden_paths.empty()) {
      rules.allow(entry.source, Access::read);
    } else {
      allow_all_but_hidden(rules, real_path(entry.source), HiddenPaths(config.hidden_paths));
    }
  }
  for (const char* path : {"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/proc/cpuinfo",
                           "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime"}) {
    rules.allow(path, Access::read);
  }
  for (const char* path : {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}) {
    rules.allow(path, Access::device);
  }
  rules.allow(writable.workspace, Access::all);
  rules.allow(writable.tmp, Access::all);
  return rules;
}

// Returns the ruleset that the guest must apply to each process that it starts.
Ruleset confine_self(const HelperConfig& config, const FallbackFiles& files, SpawnOptions options,
                     const SocketMessage& message, const WritableFolders& writable,
                     int supervisor) {
  check(::setpgid(0, 0), "setpgid");
  join_cgroups(message, options);
  // The supervisor enforces the process limit by tracing, so no rlimit is set for it.
  const bool is_traced = std::exchange(options.process_limit, 0) != 0;
  if (is_traced && !receive_message(supervisor)) ::_exit(1);
  apply_limits(options);
  make_folders(writable.workspace);
  make_folders(writable.tmp);
  check(::chdir(writable.workspace.c_str()), writable.workspace);

  // The guest needs /proc to find its processes, so a second ruleset shuts each of them out of it.
  // That ruleset covers only files, because the processes must still reach each other.
  Ruleset for_code = make_ruleset(config, writable, options.landlock_abi, landlock::Scope::files);
  Ruleset for_guest =
      make_ruleset(config, writable, options.landlock_abi, landlock::Scope::files_and_ipc);
  for_guest.allow("/proc", Access::read);
  for_guest.allow(files.guest, Access::read);
  allow_etc(files.etc, {&for_code, &for_guest});
  drop_capabilities();
  seccomp::install_allowlist_filter();
  seccomp::install_seal_filter(options.is_memory_measured);
  if (is_traced) seccomp::install_fork_tracing_filter();
  for_guest.enforce();
  send_reply(supervisor, ReplyCode::ok, {},
             seccomp::install_fallback_filter(options.hides_affinity()).get());
  return for_code;
}

[[noreturn]] void exec_guest(const HelperConfig& config, const FallbackFiles& files,
                             SpawnRequest request, const SocketMessage& message,
                             const WritableFolders& writable, const Ruleset& for_code) {
  request.environment.insert(request.environment.end(),
                             {"TMPDIR=" + writable.tmp, "HOME=" + writable.tmp});
  // Git treats a config file that it may not read as a fatal error.
  request.environment.emplace_back("GIT_CONFIG_NOSYSTEM=1");
  // Go would complain that it cannot start its telemetry process, which needs setsid.
  request.environment.emplace_back("GO_TELEMETRY_CHILD=2");
  const int stream = message.fds[SpawnRequest::kStreamFd].get();
  std::vector fds{stream, stream, stream};
  const auto pass_fd = [&](const char* flag, int fd) {
    request.arguments.insert(request.arguments.end(), {flag, std::to_string(fds.size())});
    fds.push_back(fd);
  };
  pass_fd(SANDHOST_GUEST_LANDLOCK_FD, for_code.fd());
  if (request.options.has_memory_events) {
    pass_fd(SANDHOST_GUEST_MEMORY_EVENTS, message.fds.at(SpawnRequest::kFirstExtraFd).get());
  }
  const Fd program(check(::fcntl(files.guest.get(), F_DUPFD_CLOEXEC, kFirstSpareFd), "dup"));
  arrange_fds(fds);
  ::execveat(program.get(), "", c_str_array(request.arguments).data(),
             c_str_array(request.environment).data(), AT_EMPTY_PATH);
  fail("cannot start the guest " + config.guest + " (it must be executable by everyone)");
}

}  // namespace

void exec_confined_guest(const HelperConfig& config, const FallbackFiles& files,
                         SpawnRequest request, const SocketMessage& message,
                         const std::string& home, const Fd& supervisor) {
  const Fd report(::fcntl(supervisor.get(), F_DUPFD_CLOEXEC, kFirstSpareFd));
  try {
    const WritableFolders writable{home + "/workspace", home + "/tmp"};
    const Ruleset for_code =
        confine_self(config, files, request.options, message, writable, report.get());
    exec_guest(config, files, std::move(request), message, writable, for_code);
  } catch (const std::exception& error) {
    send_reply(report.get(), ReplyCode::failed, error.what());
  }
  ::_exit(1);
}

}  // namespace sandhost::bundled::confinement

#include "common/confinement/client/systemd_scope.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "common/confinement/client/cgroups.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::confinement {
namespace {

// $PATH is not searched, because the caller did not choose to run this program.
std::string find_systemd_run() {
  for (const char* path :
       {"/usr/bin/systemd-run", "/bin/systemd-run", "/run/current-system/sw/bin/systemd-run"}) {
    if (::access(path, X_OK) == 0) return path;
  }
  return {};
}

// Returns whether a manager of this user's has its socket in the runtime folder.
bool has_manager(const std::string& runtime_folder) {
  struct stat status{};
  return runtime_folder.starts_with('/') &&
         ::stat((runtime_folder + "/systemd/private").c_str(), &status) == 0 &&
         status.st_uid == ::geteuid();
}

// Returns the runtime folder of the manager to ask, or an empty string if there is none.
std::string find_manager() {
  if (::geteuid() == 0) return has_manager("/run") ? "/run" : "";
  if (std::string named = get_env("XDG_RUNTIME_DIR"); has_manager(named)) return named;
  // Some programs, such as MCP clients, start the host without that variable. A process outside the
  // user's slice does not look further, because the manager would stop when the user logs out.
  const std::string uid = std::to_string(::geteuid());
  const bool is_in_slice = contains(read_file("/proc/self/cgroup"), "/user-" + uid + ".slice/");
  return is_in_slice && has_manager("/run/user/" + uid) ? "/run/user/" + uid : "";
}

}  // namespace

std::optional<ScopeCommand> find_scope_command() {
  const std::string program = find_systemd_run();
  const std::string runtime_folder = program.empty() ? "" : find_manager();
  if (runtime_folder.empty()) return std::nullopt;
  const std::string unit = new_cgroup_name() + ".scope";
  // Root's scope stays in the host's slice, so that the slice's limits cover its sandboxes. A scope
  // that is delegated outlives an out-of-memory kill by default.
  return ScopeCommand{
      .unit = unit,
      .arguments = {program, ::geteuid() == 0 ? "--slice-inherit" : "--user", "--scope", "--quiet",
                    "--collect", "--no-ask-password", "--unit=" + unit,
                    "--description=sandhost's sandboxes", "--property=Delegate=yes",
                    "--property=TasksMax=infinity", "--"},
      .environment = {"XDG_RUNTIME_DIR=" + runtime_folder, "SYSTEMD_LOG_TARGET=console"}};
}

}  // namespace sandhost::bundled::confinement

#include "openshell/sandbox_spec.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

#include "common/container.hpp"
#include "openshell/codec.hpp"
#include "openshell/guest_stream.hpp"
#include "posix/files.hpp"

namespace sandhost::bundled::openshell {
namespace {

// This leaves room for OpenShell's supervisor, and for what code can allocate between two of the
// guest's measurements.
constexpr uint64_t kHeadroomBytes = uint64_t{256} << 20;

// A sandbox cannot tell a slow host from a dead one, so this is how long it may outlive its host.
// The guest's upload must finish within this time.
constexpr int64_t kDefaultAttachTimeoutMs = 30'000;

// Only the sandbox's main command inherits the image's environment, so it saves that for the upload
// script. It waits $0 seconds for that script to write the guest's command line, and then becomes
// the guest. The sandbox thus lives as long as the guest does, whatever happens to an exec.
constexpr const char* kWaitForGuestScript = R"~(mkdir -p .sandhost &&
env -0 >.sandhost/environment.part && mv .sandhost/environment{.part,}
until [[ -e .sandhost/command ]]; do ((SECONDS < $0)) || exit; sleep 0.02; done
while IFS= read -r -d '' word; do command+=("$word"); done <.sandhost/command
exec "${command[@]}")~";

// The upload goes to the working folder, the only place that is meant to be writable and
// executable. $0 and $1 are the markers to print, and the remaining arguments are the guest's. The
// script adds the flags that need the working folder's path.
//
// Code can write in that folder too, and so could put a program of its own in the way of a later
// exec: in place of the guest's, or in the profile of the exec's login shell. The guest guards
// both, and an empty profile keeps that shell from reading any other in the home folder.
//
// The image's variables override those of the exec's login shell. The main command also inherits
// the supervisor's own, which are left out. OpenShell's Docker driver may have replaced the image's
// PATH with the standard one, even for the main command. The image's venv and the folders that the
// login shell put first then go in front of that.
constexpr const char* kUploadScript = R"~(set -e
mkdir -p .sandhost
mkdir sandhost
until [[ -e .sandhost/environment ]]; do sleep 0.02; done
variables=() path=$PATH venv= front=
while IFS= read -r -d '' entry; do
  case $entry in
    SHLVL=* | PWD=* | OLDPWD=* | _=* | OPENSHELL_*) continue ;;
    PATH=*) path=${entry#*=} ;;
    VIRTUAL_ENV=?*) venv=${entry#*=}/bin ;;
  esac
  variables+=("$entry")
done <.sandhost/environment
if [[ $path == /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin ]]; then
  set -f
  IFS=:
  for folder in $venv $PATH; do
    [[ :$path: != *:"$folder":* ]] || break
    [[ :$front == *:"$folder":* ]] || front+=$folder:
  done
fi
echo "$0 $(uname -m) $(PATH=$front$path type -P python3)"
read -r size
head -c "$size" >.sandhost/sandhost-guest
chmod 500 .sandhost/sandhost-guest
printf %s "$1"
shift
here=$(pwd -P)
{ rm -f ~/.bash_profile && : >~/.bash_profile; } 2>/dev/null || true
{
  printf '%s\0' env -i --
  env -0 -u SHLVL -u PWD -u OLDPWD -u _
  printf '%s\0' "${variables[@]}" PATH="$front$path" HOME=/tmp TMPDIR=/tmp \
    .sandhost/sandhost-guest "$@" --watch-growth "$here" --guard "$here/.sandhost" \
    --guard "$here/.sandhost/sandhost-guest" --guard ~/.bash_profile
} >.sandhost/command.part
mv .sandhost/command{.part,}
exec .sandhost/sandhost-guest --attach)~";

}  // namespace

Json sandbox_spec(const Json& options, const Json& policy, const sandhost_sandbox_spec& limits,
                  Clock::duration time_left) {
  Json resources = Json::object();
  if (limits.millicpus) resources["limits"]["cpu"] = std::to_string(limits.millicpus) + "m";
  if (limits.memory_bytes)
    resources["limits"]["memory"] =
        std::to_string((limits.memory_bytes + kHeadroomBytes) >> 20) + "Mi";
  const std::chrono::milliseconds attach_timeout(
      options.value("attach_timeout", kDefaultAttachTimeoutMs));
  const auto seconds =
      std::chrono::ceil<std::chrono::seconds>(std::min<Clock::duration>(time_left, attach_timeout))
          .count();
  Json spec{{"template",
             {{"runtime_class_name", text_at(options, "runtime_class")},
              {"resources", as_struct(resources)}}},
            {"policy", policy},
            {"providers", at(options, "providers")},
            {"command", {"/bin/bash", "-c", kWaitForGuestScript, std::to_string(seconds)}}};
  if (limits.gpus) spec["resource_requirements"]["gpu"]["count"] = limits.gpus;
  return spec;
}

Strings guest_command(GatewayProtocol protocol, const Json& policy,
                      const sandhost_sandbox_spec& limits) {
  auto command = plugin::GuestCommand::continuing({"/bin/bash", "-c", kUploadScript,
                                                   std::string(kPlatformMarker),
                                                   std::string(kUploadedMarker)});
  command.workspace("sandhost/workspace").seal().cgroup("/sys/fs/cgroup");
  // OpenShell 0.1 has no privileges in the sandbox. It reads the memory of a process that uses a
  // socket, and opens the executable of each of its ancestors, and denies the call if it cannot.
  if (protocol == GatewayProtocol::v0_1) command.dumpable();
  command.watch_disk(limits.disk_bytes).watch_memory(limits.memory_bytes);
  for (const std::string folder : at(policy, "filesystem_policy/read_write")) {
    // The kernel's own file systems take no disk, and the guest counts /dev/shm as memory.
    if (!is_within(folder, "/dev") && !is_within(folder, "/proc") && !is_within(folder, "/sys"))
      command.watch_growth(folder);
  }
  // RLIMIT_NPROC counts all of the user's processes on the node, so it is set only on request.
  if (limits.required_limits & SANDHOST_LIMIT_PROCESSES) command.processes(limits.processes);
  add_limit_checks(command, limits);
  show_limits(command, limits);
  return command.detached(std::chrono::milliseconds(kDefaultAttachTimeoutMs)).arguments();
}

Strings resume_command() {
  return plugin::GuestCommand(".sandhost/sandhost-guest").resume().arguments();
}

}  // namespace sandhost::bundled::openshell

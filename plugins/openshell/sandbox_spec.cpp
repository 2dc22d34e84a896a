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
// script. It waits $0 seconds for the guest, and then lives as long as the guest does. The guest
// becomes executable only when it is complete, so a stalled upload times out too.
constexpr const char* kWaitForGuestScript = R"~(mkdir -p .sandhost &&
env -0 >.sandhost/environment.part && mv .sandhost/environment{.part,}
until [[ -x .sandhost/sandhost-guest ]]; do ((SECONDS < $0)) || exit; sleep 0.1; done
exec tail --pid="$(<.sandhost/pid)" -s 0.2 -f .sandhost/pid)~";

// The upload goes to the working folder, the only place that is meant to be writable and
// executable. $0 and $1 are the markers to print, and the remaining arguments are the guest's. The
// script appends the working folder's path, as the value of the last flag.
//
// The image's variables override those of the exec's login shell. The main command also inherits
// the supervisor's own, which are left out. OpenShell's Docker driver may have replaced the image's
// PATH with the standard one, even for the main command. The image's venv and the folders that the
// login shell put first then go in front of that.
constexpr const char* kUploadScript = R"~(set -e
mkdir -p .sandhost
mkdir sandhost
echo $$ >.sandhost/pid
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
exec env -u SHLVL -u PWD -u OLDPWD -u _ -- "${variables[@]}" PATH="$front$path" HOME=/tmp \
  TMPDIR=/tmp .sandhost/sandhost-guest "$@" "$(pwd -P)")~";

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
  Strings arguments = command.arguments();
  arguments.emplace_back(SANDHOST_GUEST_WATCH_GROWTH);
  return arguments;
}

}  // namespace sandhost::bundled::openshell

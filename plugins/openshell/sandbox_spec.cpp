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

// The sandbox's main command waits $0 seconds for the guest, and then lives as long as the guest
// does. The guest becomes executable only when it is complete, so a stalled upload times out too.
constexpr const char* kWaitForGuestScript = R"~(
until [[ -x .sandhost/sandhost-guest ]]; do ((SECONDS < $0)) || exit; sleep 0.1; done
exec tail --pid="$(<.sandhost/pid)" -s 0.2 -f .sandhost/pid)~";

// The upload goes to the working folder, the only place that is meant to be writable and
// executable. $0 is the marker to print, $1 is the guest's size, and the remaining arguments are
// the guest's. The script appends the working folder's path, as the value of the last flag.
constexpr const char* kUploadScript = R"~(set -e
mkdir .sandhost sandhost
echo $$ >.sandhost/pid
head -c "$1" >.sandhost/sandhost-guest
chmod 500 .sandhost/sandhost-guest
printf %s "$0"
shift
unset SHLVL PWD OLDPWD
HOME=/tmp TMPDIR=/tmp exec .sandhost/sandhost-guest "$@" "$(pwd -P)")~";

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
             {{"image", text_at(options, "image")},
              {"runtime_class_name", text_at(options, "runtime_class")},
              {"resources", as_struct(resources)}}},
            {"policy", policy},
            {"providers", at(options, "providers")},
            {"command", {"/bin/bash", "-c", kWaitForGuestScript, std::to_string(seconds)}}};
  if (limits.gpus) spec["resource_requirements"]["gpu"]["count"] = limits.gpus;
  return spec;
}

Strings guest_command(size_t guest_bytes, const Json& policy, const sandhost_sandbox_spec& limits) {
  auto command =
      plugin::GuestCommand::continuing({"/bin/bash", "-c", kUploadScript,
                                        std::string(kUploadedMarker), std::to_string(guest_bytes)});
  command.workspace("sandhost/workspace").seal().cgroup("/sys/fs/cgroup");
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

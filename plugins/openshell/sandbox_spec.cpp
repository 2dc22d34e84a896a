#include "openshell/sandbox_spec.hpp"

#include "common/container.hpp"
#include "openshell/codec.hpp"
#include "openshell/guest_stream.hpp"

namespace sandhost::bundled::openshell {
namespace {

// For OpenShell's supervisor, and for what code can take between two of the guest's measurements.
constexpr uint64_t kHeadroomBytes = uint64_t{256} << 20;

// A sandbox cannot tell a slow host from a dead one, so this is how long it may outlive its host.
// It includes the guest's upload.
constexpr int64_t kUsualAttachTimeoutMs = 30'000;

// The guest becomes executable once all of it has come, so an upload that stalls has a deadline
// too.
constexpr const char* kKeep = R"~(
until [[ -x .sandhost/sandhost-guest ]]; do ((SECONDS < $0)) || exit; sleep 0.1; done
exec tail --pid="$(<.sandhost/pid)" -s 0.2 -f .sandhost/pid)~";

// Everything is in the working folder, the one place that is meant to be written and run from.
constexpr const char* kBringGuest = R"~(set -e
mkdir .sandhost sandhost
echo $$ >.sandhost/pid
head -c "$1" >.sandhost/sandhost-guest
chmod 500 .sandhost/sandhost-guest
printf %s "$0"
shift
unset SHLVL PWD OLDPWD
HOME=/tmp TMPDIR=/tmp exec .sandhost/sandhost-guest --workspace sandhost/workspace \
  --watch-growth "$(pwd -P)" "$@")~";

}  // namespace

Json sandbox_spec(const Json& options, const Json& policy, const sandhost_sandbox_spec& limits,
                  Clock::duration time_to_come) {
  Json resources = Json::object();
  if (limits.millicpus) resources["limits"]["cpu"] = std::to_string(limits.millicpus) + "m";
  if (limits.memory_bytes)
    resources["limits"]["memory"] =
        std::to_string((limits.memory_bytes + kHeadroomBytes) >> 20) + "Mi";
  const std::chrono::milliseconds attach_timeout(
      options.value("attach_timeout", kUsualAttachTimeoutMs));
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(
                           std::min<Clock::duration>(time_to_come, attach_timeout))
                           .count();
  Json spec{{"template",
             {{"image", text_at(options, "image")},
              {"runtime_class_name", text_at(options, "runtime_class")},
              {"resources", as_struct(resources)}}},
            {"policy", policy},
            {"providers", at(options, "providers")},
            {"command", {"/bin/bash", "-c", kKeep, std::to_string(seconds)}}};
  if (limits.gpus) spec["resource_requirements"]["gpu"]["count"] = limits.gpus;
  return spec;
}

Strings guest_command(size_t guest_bytes, const Json& policy, const sandhost_sandbox_spec& limits) {
  Strings command{"/bin/bash",
                  "-c",
                  kBringGuest,
                  std::string(kGuestHasCome),
                  std::to_string(guest_bytes),
                  "--seal",
                  "--watch-disk",
                  std::to_string(limits.disk_bytes),
                  "--watch-memory",
                  std::to_string(limits.memory_bytes),
                  "--cgroup",
                  "/sys/fs/cgroup"};
  for (const std::string folder : at(policy, "filesystem_policy/read_write")) {
    // The kernel's own file systems take no disk, and the guest counts /dev/shm as memory.
    if (!is_within(folder, "/dev") && !is_within(folder, "/proc") && !is_within(folder, "/sys"))
      command.insert(command.end(), {"--watch-growth", folder});
  }
  // It counts all that the user has on the node, so it is no good as a default.
  if (limits.required_limits & SANDHOST_LIMIT_PROCESSES)
    command.insert(command.end(), {"--processes", std::to_string(limits.processes)});
  add_limit_checks(command, limits);
  return command;
}

}  // namespace sandhost::bundled::openshell

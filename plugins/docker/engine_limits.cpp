#include "docker/engine_limits.hpp"

#include <algorithm>

namespace sandhost::bundled::docker {
namespace {

EngineLimits reported_limits(const Json& info) {
  return {.memory = at(info, "MemoryLimit") == true,
          .swap = at(info, "SwapLimit") == true,
          .cpus = at(info, "CpuCfsQuota") == true,
          .processes = at(info, "PidsLimit") == true};
}

EngineLimits limits_of_controllers(const Json& controllers, bool is_rootless) {
  const auto has = [&](const char* name) {
    return std::ranges::count(controllers, Json(name)) > 0;
  };
  EngineLimits limits{.memory = has("memory"), .cpus = has("cpu"), .processes = has("pids")};
  if (is_rootless && !(limits.memory && limits.cpus && limits.processes)) {
    limits.advice =
        "systemd withholds a cgroup controller from this user, so a limit is missing; set "
        "`Delegate=cpu memory pids` for user@.service, and log in again";
  }
  return limits;
}

// Podman's GET /info looks for the files of cgroup v1, whoever the user is. It thus denies the CPU
// quota of cgroup v2, and offers limits that a rootless engine drops or fails on.
EngineLimits podman_limits(EngineClient& client, const Json& info, const Deadline& deadline) {
  const bool is_rootless = at(info, "Rootless") == true;
  if (text_at(info, "CgroupVersion") == "1") {
    if (!is_rootless) return reported_limits(info);
    return {.advice = "rootless Podman sets no limits on cgroup v1; boot with cgroup v2"};
  }
  if (is_rootless && text_at(info, "CgroupDriver") != "systemd") {
    return {.advice =
                "rootless Podman sets no limits without systemd; start it with "
                "`systemctl --user start podman.socket`, with systemd as its `cgroup_manager`"};
  }
  const EngineReply own = client.call_libpod({"GET", "/info"}, deadline);
  const Json& controllers = at(own.body, "host/cgroupControllers");
  // A proxy in front of the socket may pass only Docker's API.
  if (!own.ok() || !controllers.is_array()) return reported_limits(info);
  return limits_of_controllers(controllers, is_rootless);
}

}  // namespace

EngineLimits find_limits(EngineClient& client, const Json& info, const Deadline& deadline) {
  if (!client.is_podman()) return reported_limits(info);
  EngineLimits limits = podman_limits(client, info, deadline);
  // Podman allows as much swap as memory by default, and itself drops a swap limit that it cannot
  // set.
  limits.swap = true;
  return limits;
}

}  // namespace sandhost::bundled::docker

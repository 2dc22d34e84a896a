#include "docker/container_spec.hpp"

#include <algorithm>
#include <utility>

#include "docker/disk_volumes.hpp"
#include "docker/guest_volume.hpp"
#include "docker/mounts.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::docker {
namespace {

// Most images call this user `nobody`, and rootless engines can map it.
constexpr unsigned kDefaultUser = 65534;
// gVisor has threads of its own, and several more for each process in the sandbox.
constexpr int64_t kGvisorThreads = 512;
constexpr int64_t kGvisorThreadsEach = 4;
// This leaves room for the places of the config's other mounts in /mnt.
constexpr plugin::FileRoom kDataLinkRoom{.bytes = 4096, .files = 1024};

}  // namespace

ContainerSpec::ContainerSpec(const Json& options, const Json& info, const EngineClient& client,
                             EngineLimits limits, const std::string& guest_volume)
    : image_(options.value("image", kDefaultImage)),
      runtime_(options.value("runtime", text_at(info, "DefaultRuntime"))),
      user_(options.value("user", kDefaultUser)),
      storage_(storage_in(options)),
      guest_volume_(guest_volume),
      is_podman_(client.is_podman()),
      // A local socket breaks only when its engine stops. Podman's exec has no way to turn off its
      // detach keys, which a binary stream may contain.
      is_resumable_(!client.is_on_this_machine() && !is_podman_),
      covers_submounts_(contains(runtime_, "crun") && client.is_on_this_machine()),
      // Podman would make a missing source, and so show the code an empty folder.
      checks_sources_(is_podman_ && client.is_on_this_machine() &&
                      text_at(info, "Name") == trimmed(read_file("/proc/sys/kernel/hostname"))),
      allows_data_link_(wants_data_link(options)),
      has_var_tmp_(wants_var_tmp(options)),
      limits_(std::move(limits)),
      cpus_(info.value("NCPU", 1)) {
  if (text_at(info, "OSType") != "linux") {
    throw Error(SANDHOST_MISCONFIGURED, "the engine runs " + text_at(info, "OSType") +
                                            " containers; switch it to Linux ones");
  }
  // Podman silently ignores a request's `Runtime`, and uses its default.
  if (is_podman_ && runtime_ != text_at(info, "DefaultRuntime")) {
    throw Error(SANDHOST_MISCONFIGURED,
                "Podman's socket cannot choose the runtime '" + runtime_ +
                    "'; make it the `runtime` in containers.conf, or take the option out");
  }
  const Json& runtimes = at(info, "Runtimes");
  if (options.contains("runtime") && !runtimes.contains(runtime_)) {
    std::string known;
    for (const auto& [name, unused] : runtimes.items()) known += " " + name;
    throw Error(SANDHOST_MISCONFIGURED,
                "the engine has no runtime '" + runtime_ + "'; install it, or use one of:" + known);
  }
  is_gvisor_ = names_gvisor(
      runtime_ + (runtimes.contains(runtime_) ? text_at(runtimes[runtime_], "path") : ""));
  for (const Json& mount : at(options, "mounts")) mounts_.push_back(mount_of(mount));
}

void ContainerSpec::describe(plugin::Report& report) const {
  const bool is_ordinary = contains(runtime_, "runc") || contains(runtime_, "crun");
  describe_container(report, is_ordinary ? "" : runtime_, is_gvisor_, storage_);
  if (allows_data_link_) report.ability(SANDHOST_ABILITY_MNT_DATA);
  report.enforces("memory", is_gvisor_ || !limits_.memory ? "measured many times a second"
                                                          : "the container's cgroup");
  if (limits_.cpus) report.enforces("cpus", "the container's cgroup");
  if (limits_.processes || is_gvisor_)
    report.enforces("processes", is_gvisor_ ? "RLIMIT_NPROC" : "the container's cgroup");
  // Podman drops a request for a number of devices.
  if (!is_podman_) report.enforces("gpus", "asked of the engine");
  if (!limits_.advice.empty()) report.note(limits_.advice);
  report.note("the image is " + image_);
}

Json ContainerSpec::guest_mount(bool read_only) const {
  // If the volume does not exist, the engine creates it with these labels.
  return {{"Type", "volume"},
          {"Source", guest_volume_},
          {"Target", kGuestFolder},
          {"ReadOnly", read_only},
          {"VolumeOptions", {{"NoCopy", true}, {"Labels", guest_volume_labels()}}}};
}

Json ContainerSpec::loader(const Labels& labels) const {
  return {{"Image", image_},
          {"Entrypoint", {kGuestInContainer}},
          {"Labels", labels},
          {"HostConfig", {{"NetworkMode", "none"}, {"Mounts", {guest_mount(false)}}}}};
}

Json ContainerSpec::volume_holder(const Labels& labels, const std::string& sandbox) const {
  return {{"Image", image_},
          {"Entrypoint", {kGuestInContainer}},
          {"Labels", labels},
          {"HostConfig", {{"NetworkMode", "none"}, {"VolumesFrom", {sandbox}}}}};
}

Json ContainerSpec::tmpfs_mounts(const plugin::FileRoom& room, bool links_data) const {
  const auto options_for = [this](const plugin::FileRoom& size) {
    std::string options = "rw,exec,nosuid,nodev,mode=0755,size=" + std::to_string(size.bytes);
    if (is_podman_) {
      // Podman refuses `uid` and `nr_inodes`. Its `U` gives the tmpfs to the container's user, and
      // `notmpcopyup` keeps the image's files out of it.
      return options + ",U,notmpcopyup";
    }
    options += ",uid=" + std::to_string(user_) + ",gid=" + std::to_string(user_);
    if (!is_gvisor_) options += ",nr_inodes=" + std::to_string(size.files);
    return options;
  };
  Json mounts = Json::object();
  if (storage_ == Storage::memory) mounts["/workspace"] = mounts["/tmp"] = options_for(room);
  if (has_var_tmp_) mounts[kVarTmp] = options_for(room);
  if (links_data) mounts[kDataLinkFolder] = options_for(kDataLinkRoom);
  return mounts;
}

Json ContainerSpec::sandbox(const sandhost_sandbox_spec& spec, const Labels& labels,
                            bool links_data) const {
  if (checks_sources_) require_sources(mounts_);
  ContainerPlan plan(spec, is_gvisor_, storage_);
  if (!limits_.memory) plan.guest_command.watch_memory(spec.memory_bytes);
  if (links_data) plan.guest_command.link(kDataLink);
  if (is_resumable_) plan.guest_command.resumable();
  if (is_gvisor_) {
    plan.guest_command.processes(spec.processes);
  } else {
    plan.guest_command.expect_processes(spec.processes);
  }
  Json host{{"AutoRemove", true},
            {"NetworkMode", "none"},
            {"IpcMode", "private"},
            {"ReadonlyRootfs", true},
            {"CapDrop", {"ALL"}},
            {"SecurityOpt", {"no-new-privileges"}},
            {"Init", false},
            {"Runtime", runtime_},
            {"OomScoreAdj", 500},
            // A log would keep the code's output and files on the engine's disk.
            {"LogConfig", {{"Type", "none"}}},
            {"Tmpfs", tmpfs_mounts(plan.tmpfs, links_data)},
            {"ShmSize", plan.tmpfs.bytes},
            {"Mounts", covers_submounts_ ? with_submounts(mounts_) : mounts_}};
  if (is_podman_) {
    require_plain_names(host["Mounts"]);
    // Docker has no such value. Podman's default comes from containers.conf, and may be `host`.
    host["PidMode"] = host["UTSMode"] = "private";
  }
  host["Mounts"].push_back(guest_mount(true));
  if (limits_.memory) host["Memory"] = plan.memory_bytes;
  if (limits_.memory && limits_.swap) host["MemorySwap"] = plan.memory_bytes;
  if (limits_.cpus) host["NanoCpus"] = std::min<uint64_t>(spec.millicpus, cpus_ * 1000) * 1'000'000;
  if (limits_.processes && spec.processes) {
    host["PidsLimit"] =
        is_gvisor_ ? kGvisorThreads + (kGvisorThreadsEach * spec.processes) : spec.processes;
  }
  if (spec.gpus) {
    host["DeviceRequests"][0] = {{"Count", spec.gpus},
                                 {"Capabilities", Json::array({Json::array({"gpu"})})}};
  }
  const std::string user = std::to_string(user_);
  Json request{
      {"Image", image_},
      {"Entrypoint", plan.guest_command.arguments()},
      {"User", user + ":" + user},
      {"Hostname", "sandbox"},
      {"WorkingDir", "/workspace"},
      {"Env", {"HOME=/tmp", "TMPDIR=/tmp", "USER=sandbox"}},
      {"Healthcheck", {{"Test", {"NONE"}}}},
      {"StopSignal", "SIGKILL"},
      // The container's input closes when the host's connection does, which tells the guest.
      {"OpenStdin", true},
      {"StdinOnce", true},
      {"AttachStdin", true},
      {"AttachStdout", true},
      {"AttachStderr", true},
      {"Labels", labels},
      {"HostConfig", host}};
  if (storage_ == Storage::disk) add_disk_volumes(request, is_podman_);
  return request;
}

}  // namespace sandhost::bundled::docker

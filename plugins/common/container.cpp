#include "common/container.hpp"

#include <algorithm>
#include <filesystem>

#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled {
namespace {

// This leaves room for gVisor's kernel, and for what code can allocate between two measurements.
constexpr uint64_t kGvisorHeadroomBytes = uint64_t{256} << 20;

}  // namespace

Storage storage_in(const Json& options) {
  return text_at(options, "storage") == "disk" ? Storage::disk : Storage::memory;
}

ContainerPlan::ContainerPlan(const sandhost_sandbox_spec& spec, bool is_gvisor, Storage storage)
    : memory_bytes(spec.memory_bytes + (is_gvisor && spec.memory_bytes ? kGvisorHeadroomBytes : 0)),
      tmpfs(plugin::room_in_memory(spec.memory_bytes, spec.disk_bytes)),
      guest_command(kGuestInContainer) {
  guest_command.seal().watch_disk(spec.disk_bytes);
  guest_command.storage(storage == Storage::disk ? "disk" : "memory");
  if (is_gvisor) {
    guest_command.watch_memory(spec.memory_bytes).on_gvisor();
  } else {
    guest_command.cgroup("/sys/fs/cgroup");
  }
  guest_command.check_mounts().expect_memory(memory_bytes);
  add_limit_checks(guest_command, spec);
  show_limits(guest_command, spec);
}

void show_limits(plugin::GuestCommand& command, const sandhost_sandbox_spec& spec) {
  command.show_memory(spec.memory_bytes).show_cpus((spec.millicpus + 999) / 1000);
}

static Strings mount_targets(const Json& options) {
  Strings targets;
  for (const Json& mount : at(options, "mounts")) {
    const std::filesystem::path given = mount.value("target", text_at(mount, "source"));
    targets.push_back((given / "").lexically_normal().parent_path());
  }
  return targets;
}

bool wants_data_link(const Json& options) {
  for (const std::string& target : mount_targets(options)) {
    if (is_within(target, kDataLink) || target == kDataLinkFolder) return false;
  }
  return options.value("mnt_data", true);
}

bool wants_var_tmp(const Json& options) {
  return std::ranges::none_of(mount_targets(options), [](const std::string& target) {
    return is_within(target, kVarTmp) || is_within(kVarTmp, target);
  });
}

void add_limit_checks(plugin::GuestCommand& command, const sandhost_sandbox_spec& spec) {
  command.expect_millicpus(spec.millicpus).require(spec.required_limits);
}

void claim_container_abilities(plugin::Report& report) {
  for (const char* ability : {SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_TERMINAL,
                              SANDHOST_ABILITY_OWN_ROOT, SANDHOST_ABILITY_OWN_PIDS}) {
    report.ability(ability);
  }
}

bool names_gvisor(std::string_view runtime) {
  return contains(runtime, "runsc") || contains(runtime, "gvisor");
}

void describe_container(plugin::Report& report, const std::string& runtime, bool is_gvisor,
                        Storage storage) {
  report.isolation(is_gvisor ? "gvisor" : runtime.empty() ? "container" : runtime);
  claim_container_abilities(report);
  if (!is_gvisor) report.ability(SANDHOST_ABILITY_HIDDEN_GUEST);
  if (!is_gvisor) report.ability(SANDHOST_ABILITY_OWN_SIZE);
  report.enforces("disk", storage == Storage::disk ? "RLIMIT_FSIZE, and measured"
                                                   : "the size of a tmpfs, and measured");
}

void check_mount_target(const std::string& target) {
  const std::string normalized = (std::filesystem::path(target) / "").lexically_normal();
  bool is_free = normalized.starts_with('/') && normalized != "/";
  for (const char* reserved :
       {kGuestFolder, "/workspace", "/sandbox", "/tmp", "/proc", "/dev", "/sys"}) {
    is_free &= !is_within(normalized, reserved);
  }
  if (is_free) return;
  throw plugin::Error(
      SANDHOST_MISCONFIGURED,
      "cannot mount at '" + target + "': give an absolute `target` of its own, such as /data");
}

}  // namespace sandhost::bundled

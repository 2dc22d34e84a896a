#include "common/container.hpp"

#include <filesystem>

#include "text/digest.hpp"

namespace sandhost::bundled {
namespace {

// For gVisor's own kernel, and for what code can take between two measurements.
constexpr uint64_t kGvisorHeadroomBytes = uint64_t{256} << 20;

}  // namespace

void require_architecture(std::string_view architecture, const std::string& what) {
  if (architecture == "x86_64") architecture = "amd64";
  if (architecture == "aarch64") architecture = "arm64";
  if (architecture == kArchitecture) return;
  const std::string own(kArchitecture);
  throw plugin::Error(SANDHOST_MISCONFIGURED,
                      what + " is for the CPU architecture " + std::string(architecture) +
                          ", and this sandhost's guest is for " + own + "; use one for " + own);
}

GuestBinary::GuestBinary(const std::string& path)
    : content(read_file(path)), name("sandhost-guest-" + text::digest(content).substr(0, 16)) {
  if (content.empty()) {
    throw plugin::Error(SANDHOST_MISCONFIGURED, "cannot read " + path + "; install sandhost again");
  }
}

ContainerPlan::ContainerPlan(const sandhost_sandbox_spec& spec, bool is_gvisor)
    : memory_bytes(spec.memory_bytes + (is_gvisor && spec.memory_bytes ? kGvisorHeadroomBytes : 0)),
      guest_command{kGuestInContainer,
                    "--seal",
                    "--watch-disk",
                    std::to_string(spec.disk_bytes),
                    is_gvisor ? "--watch-memory" : "--cgroup",
                    is_gvisor ? std::to_string(spec.memory_bytes) : "/sys/fs/cgroup"} {
  if (is_gvisor) guest_command.emplace_back("--on-gvisor");
  guest_command.insert(guest_command.end(),
                       {"--check-mounts", "--expect-memory", std::to_string(memory_bytes)});
  add_limit_checks(guest_command, spec);
}

void add_limit_checks(Strings& guest_command, const sandhost_sandbox_spec& spec) {
  guest_command.insert(guest_command.end(), {"--expect-millicpus", std::to_string(spec.millicpus)});
  for (const auto& [bit, name] :
       {std::pair{SANDHOST_LIMIT_MEMORY, "memory"}, std::pair{SANDHOST_LIMIT_CPUS, "cpus"},
        std::pair{SANDHOST_LIMIT_PROCESSES, "processes"}, std::pair{SANDHOST_LIMIT_DISK, "disk"}}) {
    if (spec.required_limits & bit) guest_command.insert(guest_command.end(), {"--require", name});
  }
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

void describe_container(plugin::Report& report, const std::string& runtime, bool is_gvisor) {
  report.isolation(is_gvisor ? "gvisor" : runtime.empty() ? "container" : runtime);
  claim_container_abilities(report);
  if (!is_gvisor) report.ability(SANDHOST_ABILITY_HIDDEN_GUEST);
  report.enforces("disk", "the size of a tmpfs, and measured");
}

void check_mount_target(const std::string& target) {
  const std::string plain = (std::filesystem::path(target) / "").lexically_normal();
  bool is_free = plain.starts_with('/') && plain != "/";
  for (const char* ours :
       {kGuestFolder, "/workspace", "/sandbox", "/tmp", "/proc", "/dev", "/sys"}) {
    is_free &= !is_within(plain, ours);
  }
  if (is_free) return;
  throw plugin::Error(
      SANDHOST_MISCONFIGURED,
      "cannot mount at '" + target + "': give an absolute `target` of its own, such as /data");
}

}  // namespace sandhost::bundled

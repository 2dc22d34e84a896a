// What every container has, whichever engine makes it.
#pragma once

#include <sandhost/plugin.hpp>

#include "common/os.hpp"

namespace sandhost::bundled {

inline constexpr const char* kDefaultImage = "python:3.11-slim";
inline constexpr const char* kGuestFolder = "/.sandhost";
inline constexpr const char* kGuestName = "sandhost-guest";
inline constexpr const char* kGuestInContainer = "/.sandhost/sandhost-guest";

// The guest's, as OCI names it.
#if defined(__x86_64__)
inline constexpr std::string_view kArchitecture = "amd64";
#elif defined(__aarch64__)
inline constexpr std::string_view kArchitecture = "arm64";
#else
#error "name this architecture as OCI does"
#endif

// Throws unless the guest can run on `architecture`, which `what` has.
void require_architecture(std::string_view architecture, const std::string& what);

struct GuestBinary {
  explicit GuestBinary(const std::string& path);
  std::string content;
  // For the volume or ConfigMap that holds it. It changes with the content.
  std::string name;
};

// How one sandbox's limits are shared between the engine and the guest.
struct ContainerPlan {
  // gVisor has one process on the node for the whole sandbox, and the kernel would kill that. So
  // there the guest measures memory, and the container's limit is a backstop above it.
  ContainerPlan(const sandhost_sandbox_spec& spec, bool is_gvisor);
  uint64_t memory_bytes;
  Strings guest_command;
};

// Has the guest check the CPU quota from inside, and refuse to run code if a limit that the user
// set does not hold.
void add_limit_checks(Strings& guest_command, const sandhost_sandbox_spec& spec);

// A sandbox with a root, a network and pids of its own has all of these.
void claim_container_abilities(plugin::Report& report);

bool names_gvisor(std::string_view runtime);
// Reports all but the limits that differ by engine. An empty `runtime` is the ordinary one.
void describe_container(plugin::Report& report, const std::string& runtime, bool is_gvisor);

// Throws unless `target` is a place that a user's mount may take.
void check_mount_target(const std::string& target);

}  // namespace sandhost::bundled

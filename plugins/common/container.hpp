// What the plugins that run the guest in a container or a VM share: the guest's command line, the
// layout of the sandbox, and what the backend reports to the host.
#pragma once

#include <sandhost/file_room.hpp>
#include <sandhost/guest.hpp>
#include <sandhost/plugin.hpp>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/guests.hpp"
#include "common/json.hpp"

namespace sandhost::bundled {

inline constexpr const char* kDefaultImage = "python:3.11-slim";
inline constexpr const char* kGuestFolder = "/.sandhost";
inline constexpr const char* kGuestName = "sandhost-guest";
inline constexpr const char* kGuestInContainer = "/.sandhost/sandhost-guest";
// A container's root is read-only, so the symlink kDataLink lies in a small volume of its own.
inline constexpr const char* kDataLinkFolder = "/mnt";
inline constexpr const char* kDataLink = "/mnt/data";
// Some programs write here whatever $TMPDIR says.
inline constexpr const char* kVarTmp = "/var/tmp";

// Where a sandbox's workspace and /tmp are kept.
enum class Storage : uint8_t { memory, disk };

// Returns the value of the option `storage` in `options`.
Storage storage_in(const Json& options);

// How the enforcement of one sandbox's limits is divided between the engine and the guest.
struct ContainerPlan {
  // On gVisor the whole sandbox is one process on the node, which the kernel would kill at the
  // limit. The guest therefore measures memory there, and the container's limit is set higher.
  ContainerPlan(const sandhost_sandbox_spec& spec, bool is_gvisor, Storage storage);

  // The memory limit to ask the engine for.
  uint64_t memory_bytes;
  // The size to give each tmpfs. The guest measures their sum.
  plugin::FileRoom tmpfs;
  plugin::GuestCommand guest_command;
};

// Makes the guest check the CPU quota from inside, and refuse to run code if a limit that the user
// set does not hold.
void add_limit_checks(plugin::GuestCommand& command, const sandhost_sandbox_spec& spec);

// Makes the guest show code the limits, in place of the size of the engine's machine.
void show_limits(plugin::GuestCommand& command, const sandhost_sandbox_spec& spec);

// Returns whether kDataLink should lead to the workspace. It does not if the option `mnt_data` is
// false, or if one of `mounts` is at, above or below it.
bool wants_data_link(const Json& options);
// Returns whether the mounts in `options` leave kVarTmp free to be a writable folder.
bool wants_var_tmp(const Json& options);

// Reports the abilities of a sandbox that has its own root, network and process ids.
void claim_container_abilities(plugin::Report& report);

// Returns whether `runtime`, the name or path of a container runtime, stands for gVisor.
bool names_gvisor(std::string_view runtime);

// Reports a container's isolation, abilities and disk limit. The other limits differ by engine, so
// the caller reports them. An empty `runtime` means an ordinary one, such as runc.
void describe_container(plugin::Report& report, const std::string& runtime, bool is_gvisor,
                        Storage storage);

// Throws Error unless a user's mount may be placed at `target`.
void check_mount_target(const std::string& target);

}  // namespace sandhost::bundled

// The interface between the plugin and a VM's first process. The two ship together, and x86-64 and
// arm64 lay these structs out alike, so messages are sent as they lie in memory.
#pragma once

#include <array>
#include <cstdint>

namespace sandhost::bundled::microvm {

// These files in the initramfs hold the guest's arguments and its environment. Each entry is
// followed by a NUL.
inline constexpr const char* kArgumentsFile = "arguments";
inline constexpr const char* kEnvironmentFile = "environment";
// This file holds the VmLimits that the VM's copies are likely to get.
inline constexpr const char* kLikelyLimitsFile = "limits";
// The guest gets its end of the --pause socket as this fd.
inline constexpr int kPauseFd = 3;
// The guest and the code run in this cgroup of the VM's.
inline constexpr const char* kSandboxCgroup = "/sys/fs/cgroup/sandbox";

// The first process writes this byte to the console if it cannot set the VM up, which means that
// the same image would fail again. The control port may not be open by then.
inline constexpr char kSetupFailed = '\x15';

// The limits that the VM's kernel enforces. A limit of zero means none.
struct VmLimits {
  uint64_t memory_bytes = 0;
  uint64_t processes = 0;
  uint64_t tmpfs_bytes = 0;
  uint64_t tmpfs_files = 0;
};

// The control port carries the following messages, in this order.

// The VM sends this byte when the guest has paused, and a snapshot may be taken.
inline constexpr char kReady = 'r';

// The plugin sends each copy of the VM a random seed and its limits.
struct ResumeMessage {
  std::array<unsigned char, 64> seed;
  VmLimits limits;
  // The room to leave on the VM's disk, or zero if it has no disk.
  uint64_t disk_bytes;
};

// The VM sends this byte when it has reseeded its kernel and applied its limits.
inline constexpr char kResumed = 'a';

// The plugin sends the time last, so that no work delays it. The guest then begins to serve.
struct ClockMessage {
  int64_t nanoseconds;
};

// The VM sends this byte as it stops, if the guest itself was killed for lack of memory.
inline constexpr char kOutOfMemory = 'm';

}  // namespace sandhost::bundled::microvm

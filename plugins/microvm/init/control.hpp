// What the plugin and the VM's first process say on the control port, in this order. They ship
// together, and both are x86-64.
#pragma once

#include <array>
#include <cstdint>

namespace sandhost::bundled::microvm {

// In the initramfs: the guest's arguments and its environment, each followed by a NUL.
inline constexpr const char* kArgumentsFile = "arguments";
inline constexpr const char* kEnvironmentFile = "environment";
// The guest's end of its --pause socket.
inline constexpr int kPauseFd = 3;
inline constexpr const char* kSandboxCgroup = "/sys/fs/cgroup/sandbox";

// From the VM: the guest has paused, and a snapshot may be taken.
inline constexpr char kReady = 'r';

// To the VM. Zero means no limit.
struct Wake {
  std::array<unsigned char, 64> seed;
  uint64_t memory_bytes;
  uint64_t disk_bytes;
  uint64_t processes;
};

// From the VM: it has been reseeded, and has its limits.
inline constexpr char kAwake = 'a';

// To the VM, last, so that no work delays it. The guest then serves.
struct Time {
  int64_t nanoseconds;
};

// From the VM, if the guest itself was killed for want of memory.
inline constexpr char kOutOfMemory = 'm';

}  // namespace sandhost::bundled::microvm

// Works out how much of a sandbox's memory its files may take, where they are kept in memory.
//
// Killing a process frees no file, so files that filled the memory limit would end the sandbox. A
// plugin sizes its tmpfs by this rule, so that a write fails first. Where it does not, the guest
// holds the files to the same rule by measuring them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sandhost::plugin {

// The values for a tmpfs's `size` and `nr_inodes`. Zero means no limit, there as here.
struct FileRoom {
  uint64_t bytes = 0;
  uint64_t files = 0;
};

// Returns the room for a sandbox with these limits, either of which may be zero for none. The
// processes keep a quarter of the memory, and at least 128 MiB or half of it.
constexpr FileRoom room_in_memory(uint64_t memory_bytes, uint64_t disk_bytes) {
  const auto files_in = [](uint64_t bytes) { return bytes ? 1024 + (bytes / 4096) : 0; };
  if (memory_bytes == 0) return {disk_bytes, files_in(disk_bytes)};
  const uint64_t kept = std::max(memory_bytes / 4, std::min(memory_bytes / 2, uint64_t{128} << 20));
  const uint64_t bytes = std::min(memory_bytes - kept, disk_bytes ? disk_bytes : UINT64_MAX);
  // The kernel takes about 1 KiB for each file, and that may use half of what the processes keep.
  return {bytes, std::min(files_in(bytes), kept / 2048)};
}

}  // namespace sandhost::plugin

// Finds the sandbox's file systems that are in memory, and reads how full they are.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// The kernel holds about this much for each file, beside its content.
inline constexpr uint64_t kInodeBytes = 1024;

// One tmpfs that the sandbox has to itself.
struct OwnTmpfs {
  std::string folder;
  dev_t device = 0;
  uint64_t data_bytes = 0;
  // gVisor does not count a tmpfs's files, and this is then zero.
  uint64_t files = 0;
};

// Returns each distinct tmpfs that is mounted at one of `folders`, and that the code can write to.
std::vector<OwnTmpfs> find_own_tmpfs(const Strings& folders);

// Returns `folders`, followed by the other places where the sandbox may have a tmpfs of its own.
Strings with_usual_tmpfs_folders(Strings folders, const GuestOptions& options);

// Updates the figures in `tmpfs`, and returns false if the kernel does not count its files.
bool refresh_usage(OwnTmpfs& tmpfs);

}  // namespace sandhost::guest

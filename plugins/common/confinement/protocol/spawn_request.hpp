// The request that asks a fork server for one sandbox.
#pragma once

#include <sched.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/strings.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::bundled::confinement {

// The part of a request that has a fixed size, and is sent as it lies in memory.
struct SpawnOptions {
  bool shows_size() const { return shown.memory_bytes || shown.cpus; }
  // Returns whether sched_getaffinity would give more CPUs than the sandbox is to be shown.
  bool hides_affinity() const {
    return !is_pinned && shown.cpus && shown.cpus < static_cast<uint32_t>(CPU_COUNT(&allowed_cpus));
  }

  // The size of the sandbox's tmpfs, and how many files it may hold. Zero means no limit.
  uint64_t tmpfs_bytes = 0;
  uint64_t tmpfs_files = 0;
  // The limit on the length of a file, or zero for none.
  uint64_t file_bytes = 0;
  // This limit is zero if a cgroup enforces it, or if there is none.
  uint32_t process_limit = 0;
  // The size that the sandbox is shown, and its exact limit on CPU. All are zero to show nothing.
  seccomp::ShownSize shown;
  uint32_t millicpus = 0;
  // The CPUs that the host may use, from which the shown ones are taken.
  cpu_set_t allowed_cpus{};
  // Whether the sandbox may run only on the CPUs that it is shown.
  bool is_pinned = false;
  // The version of Landlock's ABI to use, or zero for none.
  uint32_t landlock_abi = 0;
  // How many of the request's extra fds the program gets, after its standard streams.
  uint32_t passed_fds = 0;
  // A template must go on to make sandboxes, so it gets no limits, Landlock or seal.
  bool is_template = false;
  // Whether the guest enforces the memory limit by measuring, because no cgroup does.
  bool is_memory_measured = false;
  // Whether the files are on a disk that only the guest's measuring protects.
  bool is_on_disk = false;
  // Whether the one passed fd is the file in which the cgroup counts its out-of-memory kills.
  bool has_memory_events = false;
};

// Describes a sandbox and the program to start in it. A successful reply carries a pidfd of the
// process that ends last in the sandbox.
struct SpawnRequest {
  // The positions of the fds that come with a request. The extra fds are first those to pass to the
  // program, and then those of the cgroups to join.
  enum FdIndex : uint8_t { kReplyFd, kStreamFd, kFirstExtraFd };

  // Converts the request to and from the bytes of a message.
  std::string encode() const;
  static SpawnRequest decode(std::string_view bytes);

  SpawnOptions options;
  std::string workspace;
  // The folder below kStoragePath that has the subfolders `work` and `tmp`, or an empty string if
  // those are on the tmpfs.
  std::string disk_folder;
  std::string program = kGuestPath;
  Strings arguments;
  Strings environment;
  // The read-only mounts under /tmp, which the sandbox's own /tmp would otherwise hide.
  Strings mounts_under_tmp;
  // One CPU's part of /proc/cpuinfo, or an empty string if the sandbox is shown every CPU.
  std::string cpu_description;
};

}  // namespace sandhost::bundled::confinement

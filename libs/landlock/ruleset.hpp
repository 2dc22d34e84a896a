// Builds Landlock rulesets, for the guest's filesystem policy and for the local confinement.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "posix/fd.hpp"

namespace sandhost::landlock {

// Returns the version of the kernel's Landlock ABI, or zero if the kernel has no Landlock.
uint32_t abi_version();

// What a rule allows at a path and below it.
enum class Access : uint8_t {
  list,            // List folders. The rule must be for a folder.
  read,            // List folders, and read and execute files.
  read_and_ioctl,  // As `read`, and make ioctl calls on devices.
  device,          // As `read_and_ioctl`, and write to and truncate the files that exist.
  all,             // Do anything, which includes making, moving and removing files.
};

// What a ruleset denies.
enum class Scope : uint8_t {
  files,
  // As `files`, and also TCP (from ABI 4), and signals and abstract sockets that reach a process
  // outside the ruleset's domain (from ABI 6).
  files_and_ipc,
};

// Does what Ruleset::enforce does, given the ruleset's fd. On failure, it returns -1 with errno
// set, so it is safe between fork and exec.
int restrict_self(int ruleset_fd);

// A ruleset denies every access that its ABI version can deny, except what a rule allows. It has no
// effect until a process enforces it. The constructor and the methods throw std::system_error.
class Ruleset {
 public:
  // `abi` must be at least 1 and at most abi_version().
  Ruleset(uint32_t abi, Scope scope);

  // Adds a rule for `path`, after following symlinks. Returns false, and adds no rule, if the path
  // cannot be opened.
  bool allow(const std::string& path, Access access);
  // Adds a rule for an open file or folder. The caller keeps `file`.
  void allow(const Fd& file, Access access);

  // Restricts the calling thread and its future children for good. The thread must have set
  // no_new_privs, or have CAP_SYS_ADMIN.
  void enforce() const;

  // Returns the ruleset's fd, which this object still owns.
  int fd() const { return fd_.get(); }
  // Gives up the ruleset's fd, so that other processes can enforce it later.
  Fd release() && { return std::move(fd_); }

 private:
  void add_rule(const Fd& file, Access access, std::string_view subject);

  uint64_t handled_rights_;
  Fd fd_;
};

}  // namespace sandhost::landlock

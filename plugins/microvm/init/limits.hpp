// Sets the limits that a VM's kernel enforces.
#pragma once

#include <cstdint>
#include <string>

#include "microvm/init/control.hpp"

namespace sandhost::bundled::microvm {

// Returns the path of a file of the cgroup that the guest and the code run in.
std::string cgroup_file(const char* name);

// Remembers which limits are in force, so that a copy of the VM changes only those that differ.
// The methods throw if they fail.
class KernelLimits {
 public:
  // Sets `likely` ahead of the snapshot. It leaves out a limit that the VM is already over, because
  // a copy may have a higher one.
  void preset(const VmLimits& likely);
  void apply(const VmLimits& wanted);

 private:
  void limit_memory(uint64_t bytes);
  void limit_processes(uint64_t count);
  bool limit_tmpfs(const VmLimits& wanted);

  // The tmpfs begins with a size that no request has.
  VmLimits current_{.tmpfs_bytes = UINT64_MAX};
};

}  // namespace sandhost::bundled::microvm

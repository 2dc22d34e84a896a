#pragma once

#include <fcntl.h>

#include "base/os.hpp"

namespace sandhost::guest {

// Opens a file of the memory controller by its name in cgroup v2, or else in v1.
inline Fd open_memory_file(const std::string& cgroups, const char* in_v2, const char* in_v1) {
  if (cgroups.empty()) return Fd();
  Fd v2(::open((cgroups + "/" + in_v2).c_str(), O_RDONLY | O_CLOEXEC));
  if (v2) return v2;
  return Fd(::open((cgroups + "/memory/" + in_v1).c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace sandhost::guest

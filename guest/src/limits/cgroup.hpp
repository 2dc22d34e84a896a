// Opens the files of the sandbox's memory cgroup, under either version of cgroups.
#pragma once

#include <fcntl.h>

#include <string>

#include "posix/fd.hpp"

namespace sandhost::guest {

// Opens the file called `in_v2` under cgroup v2, or else the one called `in_v1` under v1. `cgroups`
// is the folder given by --cgroup. The result is empty if there is no such folder or file.
inline Fd open_memory_file(const std::string& cgroups, const char* in_v2, const char* in_v1) {
  if (cgroups.empty()) return Fd();
  Fd v2(::open((cgroups + "/" + in_v2).c_str(), O_RDONLY | O_CLOEXEC));
  if (v2) return v2;
  return Fd(::open((cgroups + "/memory/" + in_v1).c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace sandhost::guest

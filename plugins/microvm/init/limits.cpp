#include "microvm/init/limits.hpp"

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "microvm/init/storage.hpp"
#include "microvm/init/system.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::microvm {
namespace {

void set_cgroup_limit(const char* name, uint64_t& current, uint64_t wanted) {
  if (std::exchange(current, wanted) != wanted)
    set_kernel_value(cgroup_file(name), wanted ? std::to_string(wanted) : "max");
}

}  // namespace

std::string cgroup_file(const char* name) {
  return kSandboxCgroup + std::string("/") + name;
}

void KernelLimits::preset(const VmLimits& likely) {
  if (to_number(read_file(cgroup_file("memory.current"))) < likely.memory_bytes)
    limit_memory(likely.memory_bytes);
  limit_processes(likely.processes);
  // A tmpfs that has no limit can never get one again.
  if (likely.tmpfs_bytes) limit_tmpfs(likely);
}

void KernelLimits::apply(const VmLimits& wanted) {
  limit_memory(wanted.memory_bytes);
  limit_processes(wanted.processes);
  if (limit_tmpfs(wanted)) return;
  // The request's limit is at fault and not the image, so this is not a std::system_error.
  const std::string reason = std::strerror(errno);
  throw std::runtime_error(
      "the limits leave less room for files than the preloaded modules have written: " + reason);
}

void KernelLimits::limit_memory(uint64_t bytes) {
  set_cgroup_limit("memory.max", current_.memory_bytes, bytes);
}

void KernelLimits::limit_processes(uint64_t count) {
  set_cgroup_limit("pids.max", current_.processes, count);
}

bool KernelLimits::limit_tmpfs(const VmLimits& wanted) {
  if (wanted.tmpfs_bytes == current_.tmpfs_bytes && wanted.tmpfs_files == current_.tmpfs_files)
    return true;
  if (!resize_tmpfs(wanted.tmpfs_bytes, wanted.tmpfs_files)) return false;
  current_.tmpfs_bytes = wanted.tmpfs_bytes;
  current_.tmpfs_files = wanted.tmpfs_files;
  return true;
}

}  // namespace sandhost::bundled::microvm

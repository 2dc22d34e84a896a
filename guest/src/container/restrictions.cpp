#include "container/restrictions.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "seccomp/filters.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {

void link_to_workspace(const GuestOptions& options) {
  if (options.link.empty()) return;
  const std::string workspace =
      options.workspace.starts_with('/')
          ? options.workspace
          : real_path(".") + (options.workspace.empty() ? "" : "/") + options.workspace;
  if (::symlink(workspace.c_str(), options.link.c_str()) == 0)
    ::chmod(tree::parent_path(options.link).c_str(), 0555);
}

void apply_restrictions(const GuestOptions& options) {
  if (!options.workspace.empty()) {
    check(::mkdir(options.workspace.c_str(), 0755), options.workspace);
    check(::chdir(options.workspace.c_str()), options.workspace);
  }
  if (options.processes) lower_rlimit(RLIMIT_NPROC, options.processes);
  const bool is_on_disk = options.watch_disk && options.storage == "disk";
  if (is_on_disk) lower_rlimit(RLIMIT_FSIZE, options.watch_disk);
  if (!options.seal) return;
  if (is_on_disk) seccomp::install_measured_disk_filter();
  lower_rlimit(RLIMIT_CORE, 0);
  // gVisor's own figure for memory includes memfds, and a cgroup around gVisor bounds the rest.
  const bool is_memory_measured = options.watch_memory && !options.on_gvisor;
  if (is_memory_measured) seccomp::limit_unmeasured_memory();
  seccomp::install_guest_filter(is_memory_measured);
}

}  // namespace sandhost::guest

#include "common/confinement/spawn/restrictions.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <string>

#include "common/confinement/protocol/users.hpp"
#include "posix/error.hpp"
#include "posix/linux/files.hpp"
#include "posix/process.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::bundled::confinement {

void pin_to_shown_cpus(const SpawnOptions& options) {
  const cpu_set_t set = seccomp::shown_cpus(options.allowed_cpus, options.shown);
  check(::sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

void map_own_user(unsigned outer_uid, unsigned outer_gid) {
  const auto line = [](unsigned outer) {
    return std::to_string(kSandboxId) + " " + std::to_string(outer) + " 1";
  };
  if (!write_kernel_file(AT_FDCWD, "/proc/self/setgroups", "deny") ||
      !write_kernel_file(AT_FDCWD, "/proc/self/uid_map", line(outer_uid)) ||
      !write_kernel_file(AT_FDCWD, "/proc/self/gid_map", line(outer_gid))) {
    fail("cannot map a user in a user namespace");
  }
}

void join_cgroups(const SocketMessage& message, const SpawnOptions& options) {
  for (size_t i = SpawnRequest::kFirstExtraFd + options.passed_fds; i < message.fds.size(); ++i) {
    check(::write(message.fds[i].get(), "0", 1), "cannot join the sandbox's cgroup");
  }
}

void apply_limits(const SpawnOptions& options) {
  lower_rlimit(RLIMIT_CORE, 0);
  if (options.process_limit) lower_rlimit(RLIMIT_NPROC, options.process_limit);
  if (options.file_bytes) lower_rlimit(RLIMIT_FSIZE, options.file_bytes);
  if (options.is_on_disk) seccomp::install_measured_disk_filter();
  if (options.is_memory_measured) seccomp::limit_unmeasured_memory();
  if (!options.is_pinned) return;
  pin_to_shown_cpus(options);
  seccomp::install_cpu_pinning_filter();
}

void drop_capabilities() {
  // Without CAP_SETPCAP the bounding set stays, and no_new_privs makes it harmless.
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(::syscall(SYS_capset, &header, none.data()), "capset");
}

}  // namespace sandhost::bundled::confinement

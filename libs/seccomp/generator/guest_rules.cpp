// The rules of the guest's --seal, and those that the guest's measurements need on any backend.
#include <linux/close_range.h>
#include <linux/falloc.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>

#include "seccomp/generator/rules.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::seccomp {

// Engines' own filters differ, so this one denies the dangerous calls that some of them allow.
FilterBuilder guest_rules() {
  constexpr uint32_t kDeny = SCMP_ACT_ERRNO(EPERM);
  // ENOSYS makes libraries fall back as they do on an older kernel.
  constexpr uint32_t kHide = SCMP_ACT_ERRNO(ENOSYS);
  FilterBuilder filter(SCMP_ACT_ALLOW, kHide);
  filter.add(kHide,
             "add_key bpf clone3 io_uring_setup keyctl perf_event_open pidfd_getfd "
             "process_vm_readv process_vm_writev ptrace request_key userfaultfd");
  filter.add(kDeny, "mount setns unshare");
  filter.add(kDeny, "clone", {arg_has(0, CLONE_NEWUSER)});
  filter.add(kDeny, "socket", {arg_is(0, AF_VSOCK)});
  // gVisor lets anyone make a device file. S_IFBLK includes the bit of S_IFCHR.
  filter.add(kDeny, "mknod", {arg_has(1, S_IFCHR)});
  filter.add(kDeny, "mknodat", {arg_has(2, S_IFCHR)});
  // The guest may be what enforces a limit, so code must not lower the guest's own limits.
  for (const uint32_t pid : {1U, kPidPlaceholder}) filter.add(kDeny, "prlimit64", {arg_is(0, pid)});
  return filter;
}

FilterBuilder with_measured_memory(FilterBuilder filter) {
  // A memfd can be closed and stay mapped. Libraries fall back to a file in /dev/shm or $TMPDIR.
  filter.add(SCMP_ACT_ERRNO(ENOSYS), "memfd_create memfd_secret vmsplice");
  // Setting a socket's buffer size succeeds and changes nothing, as when the kernel clamps a size.
  for (const int option : {SO_SNDBUF, SO_RCVBUF}) {
    filter.add(SCMP_ACT_ERRNO(0), "setsockopt", {arg_is(1, SOL_SOCKET), arg_is(2, option)});
  }
  deny_private_file_tables(filter);
  return filter;
}

FilterBuilder with_size_calls(FilterBuilder filter, bool includes_cpus) {
  filter.add(SCMP_ACT_NOTIFY, includes_cpus ? "sched_getaffinity sysinfo" : "sysinfo",
             {arg_is_not(5, kUnansweredMark)});
  return filter;
}

FilterBuilder measured_disk_rules() {
  FilterBuilder filter(SCMP_ACT_ALLOW, SCMP_ACT_ERRNO(ENOSYS));
  // Many file systems give this error, and glibc's posix_fallocate then writes the blocks instead.
  filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP), "fallocate", {arg_is(1, 0, FALLOC_FL_PUNCH_HOLE)});
  deny_private_file_tables(filter);
  return filter;
}

void deny_private_file_tables(FilterBuilder& filter) {
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {arg_is(0, CLONE_THREAD, CLONE_THREAD | CLONE_FILES)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "close_range", {arg_has(2, CLOSE_RANGE_UNSHARE)});
}

}  // namespace sandhost::seccomp

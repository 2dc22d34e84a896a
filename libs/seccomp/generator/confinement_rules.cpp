// The rules of the filters that the local confinement stacks.
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/kcmp.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "seccomp/generator/rules.hpp"

namespace sandhost::seccomp {
namespace {

constexpr std::string_view kOrdinaryCalls =
    // Files.
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync "
    "fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat "
    "getcwd getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1 "
    "inotify_rm_watch ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek "
    "lsetxattr lstat memfd_create mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe "
    "pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat "
    "readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx "
    "symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime "
    "utimensat utimes write writev "
    // Memory.
    "brk get_mempolicy madvise mbind membarrier mincore mlock mlock2 mlockall mmap mprotect mremap "
    "msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect set_mempolicy "
    // Processes and threads.
    "arch_prctl capget capset clone execve execveat exit exit_group fork futex futex_waitv getcpu "
    "getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom "
    "getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 "
    "rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr "
    "sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr "
    "sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address "
    "setfsgid setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid "
    "setrlimit setsid setuid sysinfo times uname vfork wait4 waitid "
    // Signals, time and waiting.
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl "
    "epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 getitimer gettimeofday kill nanosleep "
    "pause pidfd_send_signal poll ppoll pselect6 restart_syscall rt_sigaction rt_sigpending "
    "rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo "
    "select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime "
    "tkill "
    // Sockets that exist already.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown";
constexpr std::string_view kSystemVCalls =
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv "
    "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget";
constexpr std::string_view kSetupCalls = "mount sethostname unshare";

}  // namespace

FilterBuilder allowlist_rules() {
  // ENOSYS makes libraries fall back as they do on an older kernel.
  FilterBuilder filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const auto calls : {kOrdinaryCalls, kSystemVCalls, kSetupCalls}) {
    filter.add(SCMP_ACT_ALLOW, calls);
  }
  // Families are listed because a network namespace does not confine some, such as AF_VSOCK.
  for (const int family : {AF_UNIX, AF_INET, AF_INET6}) {
    filter.add(SCMP_ACT_ALLOW, "socket", {arg_is(0, family)});
  }
  filter.add(SCMP_ACT_ALLOW, "socket", {arg_is(0, AF_NETLINK), arg_is(2, NETLINK_ROUTE)});
  filter.add(SCMP_ACT_ALLOW, "socketpair", {arg_is(0, AF_UNIX)});
  // ThreadSanitizer starts its program again with fixed addresses if the random ones do not suit
  // it.
  for (const uint32_t persona : {UINT32_MAX, uint32_t{PER_LINUX}, uint32_t{ADDR_NO_RANDOMIZE}}) {
    filter.add(SCMP_ACT_ALLOW, "personality", {arg_is(0, persona)});
  }
  // The guest asks whether two processes share their memory, so that it counts that memory once.
  filter.add(SCMP_ACT_ALLOW, "kcmp", {arg_is(2, KCMP_VM)});
  return filter;
}

FilterBuilder seal_rules() {
  FilterBuilder filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EPERM), kSetupCalls);
  // The other namespaces need a capability, which only a user namespace could give.
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {arg_has(0, CLONE_NEWUSER)});
  // The guest is pid 1, and may be what enforces the memory limit.
  filter.add(SCMP_ACT_ERRNO(EPERM),
             "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler",
             {arg_is(0, 1)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "setpriority", {arg_is(0, PRIO_USER)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "setpriority", {arg_is(1, 1)});
  return filter;
}

FilterBuilder fork_tracing_rules() {
  FilterBuilder filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_TRACE(0), "fork vfork");
  filter.add(SCMP_ACT_TRACE(0), "clone", {arg_is(0, 0, CLONE_UNTRACED)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {arg_has(0, CLONE_UNTRACED)});
  return filter;
}

FilterBuilder cpu_pinning_rules() {
  FilterBuilder filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EPERM), "sched_setaffinity");
  return filter;
}

FilterBuilder fallback_rules() {
  constexpr uint32_t kDeny = SCMP_ACT_ERRNO(EPERM);
  FilterBuilder filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EACCES), "socket bind connect");
  // A datagram socket can be aimed at any address, even if it is one of a pair.
  for (const int type : {SOCK_DGRAM, SOCK_RAW})
    filter.add(kDeny, "socketpair", {arg_is(1, type, 0xF)});
  filter.add(SCMP_ACT_ERRNO(ENOSYS), kSystemVCalls);
  filter.add(SCMP_ACT_ERRNO(ENOSYS),
             "futimesat inotify_add_watch openat2 pidfd_open pidfd_send_signal utime utimes");
  filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP),
             "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr "
             "lremovexattr lsetxattr removexattr setxattr");
  filter.add(kDeny, "chown fchown fchownat ioprio_set lchown setpgid setsid");
  deny_private_file_tables(filter);

  // Code must not change other processes' settings, or its own limit on processes.
  filter.add(kDeny, "sched_setaffinity sched_setattr sched_setparam sched_setscheduler",
             {arg_is_not(0, 0)});
  filter.add(kDeny, "setpriority", {arg_is_not(0, PRIO_PROCESS)});
  filter.add(kDeny, "setpriority", {arg_is_not(1, 0)});
  filter.add(kDeny, "prlimit64", {arg_is_not(0, 0), arg_is_not(1, RLIMIT_FSIZE)});
  // The guest stops writers with this limit, so it may be set wherever a signal may be sent.
  filter.add(SCMP_ACT_NOTIFY, "prlimit64", {arg_is_not(0, 0), arg_is(1, RLIMIT_FSIZE)});
  filter.add(kDeny, "prlimit64", {arg_is(1, RLIMIT_NPROC), arg_is_not(2, 0)});
  filter.add(kDeny, "setrlimit", {arg_is(0, RLIMIT_NPROC)});
  // These commands send signals by way of a file, or set flags on one that is open only to read.
  for (const int command : {F_SETOWN, F_SETOWN_EX, F_SETLEASE}) {
    filter.add(kDeny, "fcntl", {arg_is(1, command)});
  }
  for (const uint64_t request : {uint64_t{FIOSETOWN}, uint64_t{SIOCSPGRP},
                                 uint64_t{FS_IOC_SETFLAGS}, uint64_t{FS_IOC_FSSETXATTR}}) {
    filter.add(kDeny, "ioctl", {arg_is(1, request)});
  }
  for (const auto& [call, flags] : {std::pair{"open", 1U}, {"openat", 2U}}) {
    // Landlock does not check an open that is for neither reading nor writing, and before ABI 3
    // it lets one that is only for reading empty the file.
    filter.add(kDeny, call, {arg_has(flags, O_ACCMODE)});
    filter.add(kDeny, call, {arg_is(flags, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC)});
  }
  // The guest must be able to end its own group even if the supervisor has died.
  filter.add(SCMP_ACT_NOTIFY, "kill", {arg_is_not(0, 0)});
  filter.add(SCMP_ACT_NOTIFY,
             "chmod fchmod fchmodat rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill truncate "
             "utimensat");
  return filter;
}

}  // namespace sandhost::seccomp

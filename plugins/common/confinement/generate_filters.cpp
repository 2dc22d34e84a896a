// The seccomp filters. This program runs during the build and writes them out as a header, because
// compiling them takes longer than making a sandbox.
#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <fstream>
#include <iostream>
#include <memory>

#include "common/os.hpp"

namespace sandhost::bundled::local {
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

// The kernel ignores the top half of an int argument, so a rule that denies must too.
scmp_arg_cmp is(unsigned argument, uint64_t value, uint64_t mask = UINT32_MAX) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}
scmp_arg_cmp is_not(unsigned argument, uint64_t value) {
  return {argument, SCMP_CMP_NE, value, 0};
}

class Filter {
 public:
  explicit Filter(uint32_t otherwise) : context_(seccomp_init(otherwise), seccomp_release) {
    seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    // A tree. As a filter loads, the kernel runs it once for every call number.
    seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, otherwise == SCMP_ACT_ALLOW ? 1 : 2);
  }

  void add(uint32_t action, std::string_view calls, std::vector<scmp_arg_cmp> when = {}) {
    for (const std::string& call : split(calls, ' ')) {
      const int number = seccomp_syscall_resolve_name(call.c_str());
      if (number == __NR_SCMP_ERROR) throw std::runtime_error("libseccomp does not know " + call);
      if (number < 0) continue;  // Not on this architecture.
      errno = -seccomp_rule_add_array(context_.get(), action, number,
                                      static_cast<unsigned>(when.size()), when.data());
      if (errno != 0) fail(call);
    }
  }

  void write(std::ostream& out, std::string_view name) const {
    const Fd file(check(::memfd_create("filter", MFD_CLOEXEC), "memfd_create"));
    check(seccomp_export_bpf(context_.get(), file.get()), "seccomp_export_bpf");
    ::lseek(file.get(), 0, SEEK_SET);
    out << "inline constexpr sock_filter " << name << "[] = {\n";
    for (sock_filter step{}; ::read(file.get(), &step, sizeof step) == sizeof step;) {
      out << "{" << step.code << "," << +step.jt << "," << +step.jf << "," << step.k << "U},\n";
    }
    out << "};\n";
  }

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

// ENOSYS, so that libraries fall back as they do on an older kernel.
Filter base() {
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const auto calls : {kOrdinaryCalls, kSystemVCalls, kSetupCalls}) {
    filter.add(SCMP_ACT_ALLOW, calls);
  }
  // AF_VSOCK, for one, is not confined by a network namespace.
  for (const int family : {AF_UNIX, AF_INET, AF_INET6}) {
    filter.add(SCMP_ACT_ALLOW, "socket", {is(0, family)});
  }
  filter.add(SCMP_ACT_ALLOW, "socket", {is(0, AF_NETLINK), is(2, NETLINK_ROUTE)});
  filter.add(SCMP_ACT_ALLOW, "socketpair", {is(0, AF_UNIX)});
  filter.add(SCMP_ACT_ALLOW, "personality", {is(0, UINT32_MAX)});
  return filter;
}

Filter seal() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EPERM), kSetupCalls);
  // The other namespaces need a capability, which only a user namespace could give.
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {is(0, CLONE_NEWUSER, CLONE_NEWUSER)});
  // The guest is pid 1, and may be what enforces the memory limit.
  filter.add(SCMP_ACT_ERRNO(EPERM),
             "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler",
             {is(0, 1)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "setpriority", {is(0, PRIO_USER)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "setpriority", {is(1, 1)});
  return filter;
}

// Where the guest measures memory, this also denies the ways to hold it that the guest cannot see.
// The guest's own --seal has the same rules.
Filter measured_seal() {
  Filter filter = seal();
  // A memfd can be closed and stay mapped. Libraries fall back to a file in /dev/shm or $TMPDIR.
  filter.add(SCMP_ACT_ERRNO(ENOSYS), "memfd_create");
  // The call succeeds and changes nothing, as it does when the kernel clamps a size.
  for (const int option : {SO_SNDBUF, SO_RCVBUF}) {
    filter.add(SCMP_ACT_ERRNO(0), "setsockopt", {is(1, SOL_SOCKET), is(2, option)});
  }
  // A thread with a file table of its own would hide it from /proc/PID/fd.
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {is(0, CLONE_THREAD, CLONE_THREAD | CLONE_FILES)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "close_range",
             {is(2, CLOSE_RANGE_UNSHARE, CLOSE_RANGE_UNSHARE)});
  return filter;
}

// Stops each call that makes a task, so that the warden can count it.
Filter counted() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_TRACE(0), "fork vfork");
  filter.add(SCMP_ACT_TRACE(0), "clone", {is(0, 0, CLONE_UNTRACED)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {is(0, CLONE_UNTRACED, CLONE_UNTRACED)});
  return filter;
}

Filter pinned() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EPERM), "sched_setaffinity");
  return filter;
}

// Closes what namespaces would have closed and Landlock does not.
Filter fallback() {
  constexpr uint32_t kDeny = SCMP_ACT_ERRNO(EPERM);
  Filter filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(EACCES), "socket bind connect");
  // A datagram socket can be aimed at any address, even one of a pair.
  for (const int type : {SOCK_DGRAM, SOCK_RAW}) filter.add(kDeny, "socketpair", {is(1, type, 0xF)});
  filter.add(SCMP_ACT_ERRNO(ENOSYS), kSystemVCalls);
  filter.add(SCMP_ACT_ERRNO(ENOSYS),
             "futimesat inotify_add_watch openat2 pidfd_open pidfd_send_signal utime utimes");
  filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP),
             "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr "
             "lremovexattr lsetxattr removexattr setxattr");
  filter.add(kDeny, "chown fchown fchownat ioprio_set lchown setpgid setsid");

  // The guest finds deleted files in /proc/PID/fd, which a thread's own file table is not in.
  filter.add(kDeny, "clone", {is(0, CLONE_THREAD, CLONE_THREAD | CLONE_FILES)});
  filter.add(kDeny, "close_range", {is(2, CLOSE_RANGE_UNSHARE, CLOSE_RANGE_UNSHARE)});

  // Other processes' settings.
  filter.add(kDeny, "sched_setaffinity sched_setattr sched_setparam sched_setscheduler",
             {is_not(0, 0)});
  filter.add(kDeny, "setpriority", {is_not(0, PRIO_PROCESS)});
  filter.add(kDeny, "setpriority", {is_not(1, 0)});
  filter.add(kDeny, "prlimit64", {is_not(0, 0)});
  filter.add(kDeny, "prlimit64", {is(1, RLIMIT_NPROC), is_not(2, 0)});
  filter.add(kDeny, "setrlimit", {is(0, RLIMIT_NPROC)});
  // Signals by way of a file, and flags on a file that is open only to read.
  for (const int command : {F_SETOWN, F_SETOWN_EX, F_SETLEASE}) {
    filter.add(kDeny, "fcntl", {is(1, command)});
  }
  for (const uint64_t request : {uint64_t{FIOSETOWN}, uint64_t{SIOCSPGRP},
                                 uint64_t{FS_IOC_SETFLAGS}, uint64_t{FS_IOC_FSSETXATTR}}) {
    filter.add(kDeny, "ioctl", {is(1, request)});
  }
  for (const auto& [call, flags] : {std::pair{"open", 1U}, {"openat", 2U}}) {
    // Landlock does not check an open that is for neither reading nor writing, and before ABI 3
    // it lets one that is only for reading empty the file.
    filter.add(kDeny, call, {is(flags, O_ACCMODE, O_ACCMODE)});
    filter.add(kDeny, call, {is(flags, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC)});
  }
  // The guest must be able to end its own group even if the warden has died.
  filter.add(SCMP_ACT_NOTIFY, "kill", {is_not(0, 0)});
  filter.add(SCMP_ACT_NOTIFY,
             "chmod fchmod fchmodat rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill truncate "
             "utimensat");
  return filter;
}

}  // namespace
}  // namespace sandhost::bundled::local

int main(int argc, char** argv) {
  namespace local = sandhost::bundled::local;
  if (argc != 2) return 2;
  try {
    seccomp_api_set(6);  // What the build machine's kernel can do is beside the point.
    std::ofstream out(argv[1]);
    out << "#pragma once\n#include <linux/filter.h>\n";
    local::base().write(out, "kBaseFilter");
    local::seal().write(out, "kSealFilter");
    local::measured_seal().write(out, "kMeasuredSealFilter");
    local::counted().write(out, "kCountedFilter");
    local::pinned().write(out, "kPinnedFilter");
    local::fallback().write(out, "kFallbackFilter");
    return out.flush() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

#include "container/restrictions.hpp"

#include <linux/audit.h>
#include <linux/close_range.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>

namespace sandhost::guest {
namespace {

#if defined(__x86_64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
#error "name this architecture's AUDIT_ARCH"
#endif
// x32 programs number their calls from here.
constexpr uint32_t kFirstForeignCall = 0x40000000;
// These cap what the guest cannot measure: descriptors in flight on sockets, and POSIX queues.
constexpr rlim_t kMostMeasuredFiles = 8192;
constexpr rlim_t kMostQueueBytes = 819200;

// libseccomp would not fit in the guest.
class Filter {
 public:
  Filter() {
    load(offsetof(seccomp_data, arch));
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, kArchitecture, 1, 0));
    answer(SECCOMP_RET_ERRNO | ENOSYS);
    load(offsetof(seccomp_data, nr));
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JGE, kFirstForeignCall, 0, 1));
    answer(SECCOMP_RET_ERRNO | ENOSYS);
  }

  void deny(uint32_t call, uint32_t error) {
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1));
    answer(SECCOMP_RET_ERRNO | error);
  }

  // `test` is BPF_JEQ or BPF_JSET, on the low half of an argument.
  void deny_if(uint32_t call, uint16_t test, uint32_t value, uint32_t argument = 0) {
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 4));
    load(offsetof(seccomp_data, args) + (argument * sizeof(uint64_t)));
    steps_.push_back({static_cast<uint16_t>(BPF_JMP | test), 0, 1, value});
    answer(SECCOMP_RET_ERRNO | EPERM);
    load(offsetof(seccomp_data, nr));
  }

  struct Condition {
    uint32_t argument;
    uint32_t value;
    uint32_t mask = UINT32_MAX;
  };
  // Fails the call if every condition holds. With an `error` of zero, it succeeds and does nothing.
  void deny_when(uint32_t call, uint32_t error, std::initializer_list<Condition> conditions) {
    // Each jump that fails goes to the last step.
    auto steps_left = static_cast<uint8_t>((3 * conditions.size()) + 1);
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, steps_left));
    for (const Condition& each : conditions) {
      steps_left -= 3;
      load(offsetof(seccomp_data, args) + (each.argument * sizeof(uint64_t)));
      steps_.push_back(BPF_STMT(BPF_ALU | BPF_AND | BPF_K, each.mask));
      steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, each.value, 0, steps_left));
    }
    answer(SECCOMP_RET_ERRNO | error);
    load(offsetof(seccomp_data, nr));
  }

  void apply() {
    answer(SECCOMP_RET_ALLOW);
    const sock_fprog program{static_cast<uint16_t>(steps_.size()), steps_.data()};
    check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
    check(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
  }

 private:
  void load(uint32_t offset) { steps_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)); }
  void answer(uint32_t action) { steps_.push_back(BPF_STMT(BPF_RET, action)); }

  std::vector<sock_filter> steps_;
};

// Denies the ways to hold memory that --watch-memory cannot see.
void deny_unmeasured_memory(Filter& filter) {
  for (const uint32_t call : {SYS_memfd_create, SYS_memfd_secret, SYS_vmsplice}) {
    filter.deny(call, ENOSYS);
  }
  // The call changes nothing, as when the kernel clamps a size.
  for (const uint32_t option : {SO_SNDBUF, SO_RCVBUF}) {
    filter.deny_when(SYS_setsockopt, 0, {{1, SOL_SOCKET}, {2, option}});
  }
  // A thread with a file table of its own would hide it from /proc/PID/fd.
  filter.deny_when(SYS_clone, EPERM, {{0, CLONE_THREAD, CLONE_THREAD | CLONE_FILES}});
  filter.deny_if(SYS_close_range, BPF_JSET, CLOSE_RANGE_UNSHARE, 2);
}

// Engines' own filters differ. This makes up what some of them allow.
void seal(bool is_memory_measured) {
  Filter filter;
  if (is_memory_measured) deny_unmeasured_memory(filter);
  // ENOSYS, so that libraries fall back as they do on an older kernel.
  for (const uint32_t call :
       {SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_clone3,
        SYS_io_uring_setup, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key,
        SYS_request_key}) {
    filter.deny(call, ENOSYS);
  }
  for (const uint32_t call : {SYS_unshare, SYS_setns, SYS_mount}) filter.deny(call, EPERM);
  filter.deny_if(SYS_clone, BPF_JSET, CLONE_NEWUSER);
  filter.deny_if(SYS_socket, BPF_JEQ, AF_VSOCK);
  // gVisor lets anyone make a device file. S_IFBLK has this bit too.
  filter.deny_if(SYS_mknodat, BPF_JSET, S_IFCHR, 2);
#ifdef SYS_mknod
  filter.deny_if(SYS_mknod, BPF_JSET, S_IFCHR, 1);
#endif
  // The guest may be what enforces a limit.
  for (const pid_t guest : {1, ::getpid()}) {
    filter.deny_if(SYS_prlimit64, BPF_JEQ, static_cast<uint32_t>(guest));
  }
  filter.apply();
}

void lower_limit(__rlimit_resource resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, value);
  check(::setrlimit(resource, &limit), "setrlimit");
}

}  // namespace

void apply_restrictions(const Options& options) {
  if (!options.workspace.empty()) {
    check(::mkdir(options.workspace.c_str(), 0755), options.workspace);
    check(::chdir(options.workspace.c_str()), options.workspace);
  }
  if (options.processes) lower_limit(RLIMIT_NPROC, options.processes);
  if (!options.seal) return;
  lower_limit(RLIMIT_CORE, 0);
  // gVisor's own figure includes memfds, and a cgroup around it bounds the rest.
  const bool is_memory_measured = options.watch_memory && !options.on_gvisor;
  if (is_memory_measured) {
    lower_limit(RLIMIT_NOFILE, kMostMeasuredFiles);
    lower_limit(RLIMIT_MSGQUEUE, kMostQueueBytes);
  }
  seal(is_memory_measured);
}

}  // namespace sandhost::guest

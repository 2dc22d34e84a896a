#include "container/restrictions.hpp"

#include <linux/audit.h>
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

// Engines' own filters differ. This makes up what some of them allow.
void seal() {
  Filter filter;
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
  seal();
}

}  // namespace sandhost::guest

#include "seccomp/filters.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <vector>

#include "compiled_filters.hpp"
#include "posix/error.hpp"
#include "posix/process.hpp"

namespace sandhost::seccomp {
namespace {

using Instructions = std::span<const sock_filter>;

sock_fprog as_program(Instructions filter) {
  return {static_cast<uint16_t>(filter.size()), const_cast<sock_filter*>(filter.data())};
}

void set_no_new_privs() {
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
}

// This uses prctl, because an engine's own filter may deny the seccomp system call.
void install(Instructions filter) {
  set_no_new_privs();
  const sock_fprog program = as_program(filter);
  check(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

// With this flag, which needs Linux 5.19, a signal does not fail a call that the listener has begun
// to answer. Without it, an answer could be written to memory that the caller has since reused.
constexpr unsigned kWaitKillable = 1U << 5;

// Returns the listener, or -1.
int install_with_listener(Instructions filter, unsigned flags) {
  set_no_new_privs();
  const sock_fprog program = as_program(filter);
  return static_cast<int>(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                    SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &program));
}

void install_with_own_pid(Instructions filter, size_t pid_index) {
  std::vector<sock_filter> patched(filter.begin(), filter.end());
  patched[pid_index].k = static_cast<uint32_t>(::getpid());
  install(patched);
}

}  // namespace

void install_guest_filter(bool is_memory_measured) {
  if (is_memory_measured) {
    install_with_own_pid(kMeasuredGuestFilter, kMeasuredGuestFilterPidIndex);
  } else {
    install_with_own_pid(kGuestFilter, kGuestFilterPidIndex);
  }
}

void limit_unmeasured_memory() {
  constexpr rlim_t kMaxOpenFiles = 8192;
  constexpr rlim_t kMaxQueueBytes = 819200;
  lower_rlimit(RLIMIT_NOFILE, kMaxOpenFiles);
  lower_rlimit(RLIMIT_MSGQUEUE, kMaxQueueBytes);
}

void install_measured_disk_filter() {
  install(kMeasuredDiskFilter);
}

Fd install_size_filter(bool includes_cpus) {
  return Fd(install_with_listener(
      includes_cpus ? Instructions(kSizeFilter) : Instructions(kMemoryFilter), kWaitKillable));
}

void install_allowlist_filter() {
  install(kAllowlistFilter);
}

void install_cpu_pinning_filter() {
  install(kCpuPinningFilter);
}

void install_seal_filter(bool is_memory_measured) {
  install(is_memory_measured ? Instructions(kMeasuredSealFilter) : Instructions(kSealFilter));
}

void install_fork_tracing_filter() {
  install(kForkTracingFilter);
}

Fd install_fallback_filter(bool includes_cpus) {
  const int listener = install_with_listener(
      includes_cpus ? Instructions(kSizeFallbackFilter) : Instructions(kMemoryFallbackFilter),
      kWaitKillable);
  return Fd(listener >= 0 ? listener : check(install_with_listener(kFallbackFilter, 0), "seccomp"));
}

}  // namespace sandhost::seccomp

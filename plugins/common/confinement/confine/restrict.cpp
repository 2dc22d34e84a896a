#include "common/confinement/confine/restrict.hpp"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <span>
#include <system_error>

#include "filters.hpp"

namespace sandhost::bundled::local {
namespace {

// These cap what the guest cannot measure: descriptors in flight on sockets, and POSIX queues.
constexpr rlim_t kMostMeasuredFiles = 8192;
constexpr rlim_t kMostQueueBytes = 819200;

int apply_filter(std::span<const sock_filter> filter, unsigned flags = 0) {
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  const sock_fprog program{static_cast<uint16_t>(filter.size()),
                           const_cast<sock_filter*>(filter.data())};
  return static_cast<int>(
      check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "seccomp"));
}

void lower_limit(__rlimit_resource resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, value);
  check(::setrlimit(resource, &limit), "setrlimit");
}

void pin_to_cpus(uint32_t first, uint32_t count) {
  cpu_set_t set;
  check(::sched_getaffinity(0, sizeof set, &set), "sched_getaffinity");
  std::vector<size_t> allowed;
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  }
  CPU_ZERO(&set);
  for (size_t i = 0; i < count; ++i) CPU_SET(allowed[(first + i) % allowed.size()], &set);
  check(::sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
  apply_filter(kPinnedFilter);
}

}  // namespace

void apply_base_filter() {
  apply_filter(kBaseFilter);
}

void apply_seal_filter(const Order::Numbers& limits) {
  using Steps = std::span<const sock_filter>;
  apply_filter(limits.is_memory_measured ? Steps(kMeasuredSealFilter) : Steps(kSealFilter));
}

void apply_counted_filter() {
  apply_filter(kCountedFilter);
}

Fd apply_fallback_filter() {
  // From Linux 5.19: a signal does not fail a call that the warden has begun to answer.
  constexpr unsigned kWaitKillable = 1U << 5;
  try {
    return Fd(apply_filter(kFallbackFilter, SECCOMP_FILTER_FLAG_NEW_LISTENER | kWaitKillable));
  } catch (const std::system_error&) {
    return Fd(apply_filter(kFallbackFilter, SECCOMP_FILTER_FLAG_NEW_LISTENER));
  }
}

void join_cgroups(const Message& order, size_t passed_fds) {
  for (size_t slot = Order::first_extra_slot + passed_fds; slot < order.fds.size(); ++slot) {
    check(::write(order.fds[slot].get(), "0", 1), "cannot join the sandbox's cgroup");
  }
}

void apply_limits(const Order::Numbers& limits) {
  lower_limit(RLIMIT_CORE, 0);
  if (limits.process_rlimit) lower_limit(RLIMIT_NPROC, limits.process_rlimit);
  if (limits.is_memory_measured) {
    lower_limit(RLIMIT_NOFILE, kMostMeasuredFiles);
    lower_limit(RLIMIT_MSGQUEUE, kMostQueueBytes);
  }
  if (limits.pinned_cpus) pin_to_cpus(limits.first_cpu, limits.pinned_cpus);
}

void drop_capabilities() {
  // Without CAP_SETPCAP the bounding set stays, and no_new_privs makes it harmless.
  for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(::syscall(SYS_capset, &header, none.data()), "capset");
}

}  // namespace sandhost::bundled::local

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

#include "posix/process.hpp"

namespace sandhost::bundled::local {
namespace {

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
  seccomp::install_cpu_pinning_filter();
}

}  // namespace

void join_cgroups(const Message& order, size_t passed_fds) {
  for (size_t slot = Order::first_extra_slot + passed_fds; slot < order.fds.size(); ++slot) {
    check(::write(order.fds[slot].get(), "0", 1), "cannot join the sandbox's cgroup");
  }
}

void apply_limits(const Order::Numbers& limits) {
  lower_rlimit(RLIMIT_CORE, 0);
  if (limits.process_rlimit) lower_rlimit(RLIMIT_NPROC, limits.process_rlimit);
  if (limits.is_memory_measured) seccomp::limit_unmeasured_memory();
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

#include "seccomp/size_calls.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

namespace sandhost::seccomp {
namespace {

// Returns what the system call does: the length of the set, or -1.
long read_affinity(pid_t thread, size_t length, cpu_set_t& set) {
  CPU_ZERO(&set);
  return ::syscall(SYS_sched_getaffinity, thread, std::min(length, sizeof set), &set, 0, 0,
                   kUnansweredMark);
}

bool write_to_caller(const Fd& listener, const seccomp_notif& call, uint64_t address,
                     const void* bytes, size_t length) {
  const std::string path = "/proc/" + std::to_string(call.pid) + "/mem";
  const Fd memory(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  // The caller may have died, and another process may have taken its pid before the open.
  return ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0 &&
         std::cmp_equal(::pwrite(memory.get(), bytes, length, static_cast<off_t>(address)), length);
}

std::optional<long> answer_sysinfo(const Fd& listener, const seccomp_notif& call, uint64_t total,
                                   uint64_t used) {
  struct sysinfo machine{};
  if (::syscall(SYS_sysinfo, &machine, 0, 0, 0, 0, kUnansweredMark) < 0 || total == 0 ||
      total >= machine.totalram * machine.mem_unit) {
    return std::nullopt;
  }
  machine.mem_unit = 1;
  machine.totalram = total;
  machine.freeram = total - std::min(total, used);
  machine.sharedram = machine.bufferram = machine.totalswap = machine.freeswap = 0;
  if (!write_to_caller(listener, call, call.data.args[0], &machine, sizeof machine))
    return std::nullopt;
  return 0;
}

std::optional<long> answer_affinity(const Fd& listener, const seccomp_notif& call,
                                    const ShownSize& size) {
  const auto named = static_cast<pid_t>(call.data.args[0]);
  cpu_set_t set;
  const long length = read_affinity(named ? named : static_cast<pid_t>(call.pid),
                                    static_cast<uint32_t>(call.data.args[1]), set);
  if (length <= 0) return std::nullopt;
  set = shown_cpus(set, size);
  if (!write_to_caller(listener, call, call.data.args[2], &set, static_cast<size_t>(length)))
    return std::nullopt;
  return length;
}

}  // namespace

cpu_set_t real_affinity() {
  cpu_set_t set;
  read_affinity(0, sizeof set, set);
  return set;
}

cpu_set_t shown_cpus(const cpu_set_t& allowed, const ShownSize& size) {
  const auto count = static_cast<uint32_t>(CPU_COUNT(&allowed));
  cpu_set_t shown = allowed;
  if (size.cpus == 0 || size.cpus >= count) return shown;
  uint32_t distance = count - (size.first_cpu % count);
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && distance++ % count >= size.cpus) CPU_CLR(cpu, &shown);
  }
  return shown;
}

bool is_size_call(const seccomp_notif& call) {
  return call.data.nr == SYS_sysinfo || call.data.nr == SYS_sched_getaffinity;
}

void answer_size_call(const Fd& listener, const seccomp_notif& call, const ShownSize& size,
                      uint64_t used_bytes) {
  const std::optional<long> result =
      call.data.nr == SYS_sysinfo ? answer_sysinfo(listener, call, size.memory_bytes, used_bytes)
                                  : answer_affinity(listener, call, size);
  seccomp_notif_resp response{.id = call.id, .val = result.value_or(0)};
  if (!result) response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace sandhost::seccomp

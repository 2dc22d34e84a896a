// Answers the system calls by which programs learn how large their machine is, sysinfo and
// sched_getaffinity, with the size of their sandbox. Nothing is enforced by these answers.
#pragma once

#include <linux/seccomp.h>
#include <sched.h>

#include <cstdint>

#include "posix/fd.hpp"

namespace sandhost::seccomp {

// The filters let a call through if this is its sixth argument, which neither call uses. Whoever
// answers may be under the same filter, and would wait for itself if it made a call without this.
inline constexpr uint64_t kUnansweredMark = 0x5A4D'4057'C0DE'517E;

// How large a sandbox appears. Zero leaves the machine's own figure.
struct ShownSize {
  uint64_t memory_bytes = 0;
  uint32_t cpus = 0;
  // The position of the first CPU to show, among those that a thread may use. Sandboxes are shown
  // different CPUs, so that programs which pin their threads do not all crowd on the same ones.
  uint32_t first_cpu = 0;
};

// Returns the CPUs that the calling thread may really use.
cpu_set_t real_affinity();

// Returns those of `allowed` that `size` shows.
cpu_set_t shown_cpus(const cpu_set_t& allowed, const ShownSize& size);

// Returns whether answer_size_call() should be given this notification.
bool is_size_call(const seccomp_notif& call);

// Answers a notification that came from `listener`. A call that cannot be answered, as when its
// process is not dumpable, goes on to the kernel.
void answer_size_call(const Fd& listener, const seccomp_notif& call, const ShownSize& size,
                      uint64_t used_bytes);

}  // namespace sandhost::seccomp

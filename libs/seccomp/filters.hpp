// Installs sandhost's seccomp filters. Their rules are in generator/, which compiles them during
// the build.
//
// Each install function sets no_new_privs and adds one filter to the calling thread and its future
// children, for good. Every function throws std::system_error.
#pragma once

#include "posix/fd.hpp"

namespace sandhost::seccomp {

// Installs the filter of the guest's --seal, which denies ptrace, namespaces, mounts, io_uring and
// the like, and protects the resource limits of pid 1 and of the calling process. With
// `is_memory_measured`, it also denies the ways to hold memory that the guest cannot see.
void install_guest_filter(bool is_memory_measured);

// Lowers the resource limits that bound what the guest cannot measure and a filter cannot deny:
// descriptors in flight on sockets, and POSIX message queues.
void limit_unmeasured_memory();

// Denies the ways to take disk space that the guest could not measure in time: fallocate, which
// takes any amount at once, and tables of open files that /proc does not show.
void install_measured_disk_filter();

// Passes sysinfo, and with `includes_cpus` also sched_getaffinity, to the listener that it returns.
// seccomp/size_calls.hpp answers them. The result is empty, and nothing is installed, before Linux
// 5.19 and under another filter that has a listener.
Fd install_size_filter(bool includes_cpus);

// The remaining filters are for the local confinement, which stacks them in this order.

// Allows only the system calls that programs use, and those that make a sandbox.
void install_allowlist_filter();

// Denies changes to the CPU affinity.
void install_cpu_pinning_filter();

// Denies the calls that make a sandbox, and those that would starve the guest. With
// `is_memory_measured`, it also denies the ways to hold memory that the guest cannot see.
void install_seal_filter(bool is_memory_measured);

// Makes each fork stop for this process's tracer, which must be attached already.
void install_fork_tracing_filter();

// Denies what namespaces would have denied and Landlock does not. Returns the listener, on which a
// supervisor must answer for signals, for limits on the size of files, and for changes to a file's
// mode, times and length. Where it can, this also does what install_size_filter() does.
Fd install_fallback_filter(bool includes_cpus);

}  // namespace sandhost::seccomp

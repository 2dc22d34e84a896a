// The rules of every seccomp filter. seccomp/filters.hpp says what each filter is for.
#pragma once

#include <cstdint>

#include "seccomp/generator/filter_builder.hpp"

namespace sandhost::seccomp {

// Stands for the guest's pid, which the guest writes into its filter before it installs it.
inline constexpr uint32_t kPidPlaceholder = 0x7E57AB1E;

// Returns the rules of the guest's --seal.
FilterBuilder guest_rules();

// Returns `filter` with rules added that deny the ways to hold memory that the guest cannot see.
FilterBuilder with_measured_memory(FilterBuilder filter);

// Returns the rules for a sandbox whose files are on a disk that only measuring protects.
FilterBuilder measured_disk_rules();

// Returns `filter` with rules added that pass sysinfo, and with `includes_cpus` also
// sched_getaffinity, to a listener.
FilterBuilder with_size_calls(FilterBuilder filter, bool includes_cpus);

// Adds rules that keep every thread's open files visible in /proc/PID/fd, where the guest looks for
// deleted files and sockets.
void deny_private_file_tables(FilterBuilder& filter);

// These functions return the rules of the local confinement's filters.
FilterBuilder allowlist_rules();
FilterBuilder cpu_pinning_rules();
FilterBuilder seal_rules();
FilterBuilder fork_tracing_rules();
FilterBuilder fallback_rules();

}  // namespace sandhost::seccomp

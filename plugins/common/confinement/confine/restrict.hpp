// Steps that take something away from this process for good.
#pragma once

#include "common/confinement/confine/wire.hpp"

namespace sandhost::bundled::local {

// Allows the system calls that programs use, and those that make a sandbox.
void apply_base_filter();
// Takes away the calls that make a sandbox, and those that would defeat a measured memory limit.
void apply_seal_filter(const Order::Numbers& limits);
// Makes each fork wait for the tracer, which must be attached already.
void apply_counted_filter();
// For a sandbox with no namespaces. Returns the fd on which its warden is asked about calls.
Fd apply_fallback_filter();

void join_cgroups(const Message& order, size_t passed_fds = 0);
void apply_limits(const Order::Numbers& limits);
void drop_capabilities();

}  // namespace sandhost::bundled::local

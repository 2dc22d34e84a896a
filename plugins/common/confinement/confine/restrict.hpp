// Steps that take something away from this process for good.
#pragma once

#include "common/confinement/confine/wire.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::bundled::local {

void join_cgroups(const Message& order, size_t passed_fds = 0);
void apply_limits(const Order::Numbers& limits);
void drop_capabilities();

}  // namespace sandhost::bundled::local

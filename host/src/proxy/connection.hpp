// Accepts a sandbox's connections, and serves each of them in a coroutine of its own.
#pragma once

#include <memory>

#include "proxy/proxy.hpp"

namespace sandhost::detail {

// Starts waiting for the sandbox's next connection. Does nothing if a coroutine is already waiting,
// the sandbox has as many connections as it may, or its link has closed. Call this on the loop.
void accept_next_connection(const std::shared_ptr<SandboxEgress>& egress);

}  // namespace sandhost::detail

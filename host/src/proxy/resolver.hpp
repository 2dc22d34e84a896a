// Looks up host names for one sandbox, without blocking the loop.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "policy/address.hpp"
#include "proxy/connection_io.hpp"
#include "runtime/loop.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Resolves names with getaddrinfo, which honours the machine's settings but cannot be cancelled.
// Each look-up therefore runs on a detached thread. The blocking pool is not used, because it keeps
// every thread that it starts, and sandboxed code decides how many look-ups hang. A sandbox may
// have only a few look-ups running, including those that have timed out, and connections that want
// the same name share one. Use a Resolver only on the loop.
class Resolver {
 public:
  explicit Resolver(Loop& loop);
  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;
  // Abandons the look-ups that are still running.
  ~Resolver();

  struct Resolution {
    std::vector<IpAddress> addresses;
    // Says why `addresses` is empty, if it is.
    const char* failure = "its name is not known";
  };

  // Returns the addresses of `host`, which may itself be an IP address. Waits at most ten seconds.
  // Throws std::runtime_error if the connection ends, or if the look-up cannot even start in time.
  Task<Resolution> look_up(ConnectionIo& io, const std::string& host);

 private:
  struct SharedState;
  struct LookUp;
  // Returns the running look-up of `host`, or starts one. Returns null if the sandbox already has
  // as many look-ups as it may.
  std::shared_ptr<LookUp> join_or_start(const std::string& host);

  std::shared_ptr<SharedState> shared_;
};

}  // namespace sandhost::detail

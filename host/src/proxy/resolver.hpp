// Looks up names for one sandbox.
#pragma once

#include "policy/address.hpp"
#include "proxy/wire.hpp"

namespace sandhost::detail {

// getaddrinfo honours the machine's own settings, but cannot be cancelled. So each look-up has a
// thread that nothing waits for, and a sandbox has only a few of those, abandoned ones included.
// It lives on the loop.
class Resolver {
 public:
  explicit Resolver(Loop& loop);
  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;
  ~Resolver();

  struct Answer {
    std::vector<IpAddress> addresses;
    // Why there are no addresses.
    const char* failure = "its name is not known";
  };
  // Throws std::runtime_error if the connection ends, or if the look-up cannot begin in time.
  Task<Answer> look_up(Wire& wire, const std::string& host);

 private:
  struct Shared;
  struct Query;
  // Returns null while the sandbox has no thread to spare.
  std::shared_ptr<Query> join_or_start(const std::string& host);

  std::shared_ptr<Shared> shared_;
};

}  // namespace sandhost::detail

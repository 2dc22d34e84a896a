// Gives a fork server its requests, and adds servers while requests are waiting.
#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "posix/linux/socket_message.hpp"

namespace sandhost::bundled::confinement {

// A server is busy for the whole of a sandbox's set-up. When the first server comes back to find a
// request already waiting, it therefore forks a copy of itself to share the socket, until there is
// a server for each CPU. The process must ignore SIGCHLD.
class RequestSource {
 public:
  // Waits for a request. Returns nothing once the plugin has closed its socket. The call may return
  // in a new copy too, and a copy exits within it when it has been idle for a while.
  std::optional<SocketMessage> next();

 private:
  using Buffer = std::array<char, size_t{1} << 20>;

  void add_copy_if_behind();
  SocketMessage next_for_copy();

  // The buffer is left uninitialised, so that its unused pages cost a fork nothing.
  std::unique_ptr<Buffer> buffer_ = std::make_unique_for_overwrite<Buffer>();
  std::vector<pid_t> copies_;
  bool has_served_ = false;
  bool is_copy_ = false;
};

}  // namespace sandhost::bundled::confinement

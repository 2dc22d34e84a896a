// The plugin's side of the protocol in protocol/messages.hpp.
#pragma once

#include <sandhost/plugin.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/confinement/protocol/helper_config.hpp"
#include "common/confinement/protocol/spawn_request.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::confinement {

// Waits until `fd` or `other` has one of `events`, and returns whether `fd` has. Throws
// plugin::Error(SANDHOST_INTERRUPTED) if `call` times out or is cancelled first.
bool wait_for_fd(const sandhost_call& call, int fd, short events, int other = -1);

// Owns the socket to one fork server. Destroying the client ends the server. Any number of threads
// may call spawn() at once.
class ForkServerClient {
 public:
  explicit ForkServerClient(Fd socket) : socket_(std::move(socket)) {}
  ForkServerClient(ForkServerClient&&) = default;
  ForkServerClient& operator=(ForkServerClient&&) = delete;
  ~ForkServerClient();

  // Sends the helper its first message. A template needs none.
  void send_config(const HelperConfig& config) const;

  // Waits for a reply that the server sends as it starts, and returns its text, or nothing if the
  // server ended first. Meanwhile it keeps in `output` the last of what the server writes to
  // `output_socket`, which may be empty. Throws NamespacesDenied or plugin::Error for a failure.
  std::optional<std::string> wait_until_ready(const sandhost_call& call, const Fd& output_socket,
                                              std::string& output) const;

  // Returns whether the server has closed its socket. The call does not block.
  bool is_gone() const;

  // Has the server make a sandbox, whose standard streams are `stream`, and returns a pidfd of the
  // process that ends last in it. The caller keeps `stream` and `extra_fds`. Throws on failure.
  Fd spawn(const sandhost_call& call, const SpawnRequest& request, const Fd& stream,
           const std::vector<int>& extra_fds) const;

 private:
  Fd socket_;
};

}  // namespace sandhost::bundled::confinement

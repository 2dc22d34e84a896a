// The names that sessions have when several replicas of the server share the clients.
#pragma once

#include <sandhost/action.hpp>

#include <optional>
#include <string>

#include "core/address.hpp"

namespace sandhost::server {

// Translates session names between clients and the host. A replica calls its sessions
// NAME@ADDRESS/INSTANCE. The address tells clients where to send a session's requests, and the
// random instance tells a later server at that address that the session was not its own.
class Replica {
 public:
  // A server that advertises no address stands alone, and leaves its sessions' names as they are.
  explicit Replica(const std::optional<SocketAddress>& advertised);

  // Returns the name by which clients know the host's `session`.
  std::string public_name(const std::string& session) const;

  // Replaces the public name in `action` with the host's name for that session. Throws Error if the
  // session belongs to another replica or to an earlier server at this address, or if the action
  // could duplicate another replica's session.
  void resolve_session(Action& action) const;

 private:
  std::string local_name(const std::string& session) const;

  std::string address_;
  std::string instance_;
};

}  // namespace sandhost::server

// Opens sessions, finds them by name, and ends them.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "runtime/running_action.hpp"
#include "session/session_state.hpp"

namespace sandhost::detail {

// A session together with the right to run its next cell.
struct SessionTurn {
  SessionPtr session;
  // The permit is declared last so that it is released while the session is still alive.
  FairSemaphore::Permit permit;
};

// All of a host's sessions. It also remembers how recent sessions ended, so that a later action can
// be told. Use it only on the loop.
class SessionTable {
 public:
  explicit SessionTable(Runtime& runtime) : runtime_(runtime) {}

  // Opens a session, and returns it with its first turn. The name is taken before the first
  // suspension, so later actions line up behind the opening. Throws Error.
  Task<SessionTurn> open(BackendSetPtr backends, const OpenSession& options, RunningAction& action);
  // Returns whether a session of this name is open or has lately ended.
  bool knows(const SessionKey& key) const { return open_.contains(key) || ended_.contains(key); }
  // Returns a session that is open or opening. Otherwise throws an Error that says whether the name
  // is unknown or how the session ended.
  SessionPtr find(const SessionKey& key) const;
  size_t count() const { return open_.size(); }

  // Closes a session, or cancels its opening, and ends once its sandbox is gone. Does nothing if
  // the session has ended, or if `opening` is set and is not the session's. Throws Error.
  Task<> close(SessionKey key, std::string opening);
  // These methods start to close all sessions, or all of one client's, in the background.
  void close_all();
  void close_all_of(const std::string& client);

  // Gives the rights of `client` to the sessions of that name.
  void update_client(const std::shared_ptr<const Client>& client);

 private:
  void check_room(const Config& config, const Client* client);
  SessionPtr add(BackendSetPtr backends, const OpenSession& options, OperationState& opener);
  void fail_opening(SessionState& session, const std::exception& failure);
  void remove(const SessionKey& key);
  void check_expiry(const SessionKey& key);
  void end(const SessionPtr& session, ErrorCode code, const std::string& how);

  Runtime& runtime_;
  std::map<SessionKey, SessionPtr> open_;
  std::map<std::string, size_t> open_by_client_;
  std::map<SessionKey, Error> ended_;
  // The keys of `ended_`, oldest first.
  std::deque<SessionKey> ended_order_;
};

}  // namespace sandhost::detail

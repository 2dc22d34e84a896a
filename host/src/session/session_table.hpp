// Keeps track of a host's sessions by name.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "session/session_state.hpp"
#include "session/store_access.hpp"

namespace sandhost::detail {

// Knows which sessions are awake and which are asleep, and how recent ones ended, so that a later
// action can be told. Use it only on the loop, and destroy it only when no task is left.
class SessionTable {
 public:
  // All that the host holds for a session that is asleep and not durable.
  struct Sleeper {
    std::shared_ptr<Store> store;
    std::string folder;
    std::string opening;
    Strings snapshots;
    Clock::time_point opened;
    Clock::time_point expires{};
  };

  // `newest` must outlive the table.
  SessionTable(Runtime& host, const BackendSetPtr& newest);

  // Returns the one state for a name, whether or not there is such a session.
  SessionPtr state_of(const SessionKey& key);
  // Is called by a state as it is destroyed.
  void forget(const SessionKey& key);
  // Returns the error for a session that has lately ended, or null.
  const Error* ending_of(const SessionKey& key) const;
  void forget_ending(const SessionKey& key) { ended_.erase(key); }
  // Returns the error for a name that is neither here nor in the store.
  Error missing(const SessionKey& key) const;

  // Throws Error unless `client` may have `count` more sessions awake.
  void check_room(const Client* client, size_t count = 1) const;
  // Counts a session as awake, if it is not yet. Throws Error if there is no room.
  void note_awake(SessionState& session, const Client* client);
  // Counts it as asleep instead. If it is durable, the host forgets it.
  void note_asleep(SessionState& session);
  // Sets when the sleeper expires, from the limits in `config`.
  void add_sleeper(const SessionKey& key, Sleeper sleeper, const Config& config);
  // Ends a session at once, and makes its name free. `how` completes "the session 'NAME' ".
  void end(SessionState& session, ErrorCode code, const std::string& how);
  // Does the same for a session that never opened, whose name is not remembered.
  void fail_opening(SessionState& session, const Error& error);

  const std::map<SessionKey, SessionPtr>& awake() const { return awake_; }
  const std::map<SessionKey, Sleeper>& sleepers() const { return sleepers_; }
  // Returns the states of the sessions that are awake, or with `client` all of that client's.
  std::vector<SessionPtr> select(const std::optional<std::string>& client);

  // A Session handle keeps passing the Client that opened it, so the table maps each such object to
  // the one that has its current rights.
  void note_opener(const std::shared_ptr<const Client>& client);
  void update_client(const std::shared_ptr<const Client>& client);
  std::shared_ptr<const Client> current_rights(const std::shared_ptr<const Client>& client) const;

  Runtime& runtime;
  // The backends of the newest config. A reload replaces them, so copy the pointer before an await.
  const BackendSetPtr& backends;
  StoreAccess stores;
  // Each save, restore or copy holds a thread or a few megabytes, so clients take turns at them.
  FairSemaphore transfers{StoreAccess::kMaxTransfers, SIZE_MAX};
  // Whether the host is closing, so that nothing more may be started for its sessions.
  bool is_closing = false;
  // Host::stop_waking clears this.
  bool wakes_durable = true;
  // Only session/upkeep.cpp uses these.
  Timer expiry_timer;
  Timer handover_timer;
  bool is_probing = false;

 private:
  void uncount(const SessionKey& key);

  std::map<SessionKey, std::weak_ptr<SessionState>> states_;
  std::map<SessionKey, SessionPtr> awake_;
  std::map<std::string, size_t> awake_by_client_;
  std::map<SessionKey, Sleeper> sleepers_;
  std::map<SessionKey, Error> ended_;
  // The keys of `ended_`, oldest first.
  std::deque<SessionKey> ended_order_;
  // A null value means that the object's own rights are current.
  std::map<std::weak_ptr<const Client>, std::shared_ptr<const Client>, std::owner_less<>> rights_;
  size_t rights_to_prune_at_ = 0;
};

}  // namespace sandhost::detail

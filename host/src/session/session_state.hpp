// The state of one session.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "admission/fair_semaphore.hpp"
#include "backend/backend_set.hpp"
#include "runtime/operation_state.hpp"
#include "session/port_forwarder.hpp"
#include "store/store_entry.hpp"

namespace sandhost::detail {

class SessionTable;

// A session keeps at most this many warnings for a later result.
inline constexpr size_t kMaxNotices = 200;

// Identifies a session. Each client has names of its own.
struct SessionKey {
  std::string client;
  std::string id;

  auto operator<=>(const SessionKey&) const = default;
};

// Stands for one name while its session is awake, or any action refers to it. The session may thus
// be asleep, or in the store, or not exist at all. Use it only on the loop.
struct SessionState : std::enable_shared_from_this<SessionState> {
  SessionState(SessionTable& owner, SessionKey name);
  SessionState(const SessionState&) = delete;
  SessionState& operator=(const SessionState&) = delete;
  ~SessionState();

  // Throws the Error that says how the session ended, if it has.
  void check_open() const {
    if (ending) throw Error(*ending);
  }
  // Returns whether an action may use the sandbox without taking the lock.
  bool is_ready() const {
    return sandbox && !is_changing && (!is_durable || sandbox->link().is_open());
  }
  // Throws Error if `asker` may not use the sandbox's backend, as can be the case after a reload.
  void check_access(const Client* asker) const;
  // Throws Error if the cell names another backend, or the config's routes would send it to one.
  void check_backend_of(const Request& cell, const std::string& cell_language) const;

  // Waits for `lock`. Take a turn first if one is needed, and never after. Throws as
  // acquire_permit.
  Task<FairSemaphore::Permit> take_lock(OperationState& operation);

  // Adds a warning for the next result, unless it is there already.
  void add_notice(std::string text);
  // Puts the notices in a result. They stay until code has run, whose caller is sure to read them.
  void give_notices(Result& result, bool runs_code);

  SessionTable& table;
  const SessionKey key;
  // The config that the session last woke under, which it keeps through reloads.
  BackendSetPtr backends;
  // Whether this host has a session of this name, even one that is opening or asleep. A durable
  // session that is asleep is only in the store.
  bool is_here = false;
  bool is_durable = false;
  // What the next save will say. Its notes are the notices.
  SessionRecord record;
  bool has_shown_notices = false;
  // Why the last save failed, until a result has said so or another has succeeded.
  std::string save_problem;
  // The snapshots that end with the session.
  Strings snapshots;

  std::shared_ptr<RunningSandbox> sandbox;
  // The session's place in the store. One that is not durable has none until its first save.
  EntryPtr entry;
  // Whether the session went on after the save that was last loaded.
  bool is_save_stale = false;
  protocol::SaveReceipt receipt = protocol::SaveReceipt::stored;
  // The error for later actions, which is set once the session has ended.
  std::optional<Error> ending;

  // Cells hold this in turn, which keeps them in order, as do the actions that come between cells.
  FairSemaphore turns;
  // Whatever changes the sandbox or the entry holds this.
  FairSemaphore lock;
  // An opening holds this while it asks the store whether the name is taken.
  FairSemaphore lookup;
  // Whether the sandbox is about to be taken away, so that actions must wait for the lock.
  bool is_changing = false;
  // The operation that is getting a sandbox for the session, if any.
  OperationState* opener = nullptr;
  // A save that holds the lock and waits for a turn. Anything that needs the lock ends that wait.
  OperationState* waiting_save = nullptr;

  // The actions that are waiting for admission, which the session's end must cancel.
  std::set<OperationState*> queued;
  // The actions under way that have a timeout, and that a sleep therefore waits for.
  std::multiset<OperationState*> timed;
  // The number of actions under way, and how many of them keep the session from being idle.
  unsigned operations = 0;
  unsigned busy = 0;
  // This grows whenever an action begins or ends, and so shows whether a save is still current.
  uint64_t changes = 0;
  bool is_in_cell = false;
  // The listeners of ForwardPort, by the port inside the sandbox.
  std::map<uint16_t, PortForwarder> forwarders;

  Clock::time_point opened = Clock::now();
  Clock::time_point last_active = opened;

  // The rest is the state of session/upkeep.cpp.
  Timer timer;
  // The operation of the chore that is under way, if any.
  OperationState* chore = nullptr;
  bool is_retiring = false;
  // Whether another host is waiting for the session.
  bool is_wanted = false;
  Clock::time_point next_save;
  // These are `changes` as the last periodic save found it, and when the next may come early.
  uint64_t saved_changes = 0;
  Clock::time_point earliest_save;
  Clock::time_point next_handover;
  Clock::time_point sampled_at;
  uint64_t sampled_work = 0;
};

using SessionPtr = std::shared_ptr<SessionState>;

// Counts one action as under way in a session, for as long as this object lives.
class SessionActivity {
 public:
  enum class Kind : uint8_t {
    idle,   // The session counts as idle meanwhile.
    busy,   // It does not, but a sleep that is asked for ends the action.
    timed,  // A sleep waits for the action.
  };

  // Throws Error if the session has too many actions already.
  SessionActivity(SessionState& session, OperationState& operation, Kind kind);
  SessionActivity(const SessionActivity&) = delete;
  SessionActivity& operator=(const SessionActivity&) = delete;
  ~SessionActivity();

 private:
  SessionState& session_;
  OperationState& operation_;
  Kind kind_;
};

// An operation for work that the host does on a session of its own accord.
class OwnOperation {
 public:
  explicit OwnOperation(const SessionState& session);
  OwnOperation(const OwnOperation&) = delete;
  OwnOperation& operator=(const OwnOperation&) = delete;
  ~OwnOperation() { state_->waker = nullptr; }

  OperationState& get() { return *state_; }

 private:
  Waker waker_;
  std::shared_ptr<OperationState> state_;
};

}  // namespace sandhost::detail

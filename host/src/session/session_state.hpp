// The state of one session.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "admission/fair_semaphore.hpp"
#include "backend/backend_set.hpp"
#include "session/port_forwarder.hpp"

namespace sandhost::detail {

// Identifies a session. Each client has names of its own.
struct SessionKey {
  std::string client;
  std::string id;

  auto operator<=>(const SessionKey&) const = default;
};

// A SessionState exists from the moment that its session starts to open. The table and the
// session's actions share it, so it can outlast the session's end. Use it only on the loop.
struct SessionState {
  // `on_timer` is called when the session may have expired or lost its sandbox.
  SessionState(BackendSetPtr opened_in, SessionKey name, Callback on_timer);

  // Throws the Error that says how the session ended, if it has.
  void check_open() const {
    if (ending) throw Error(*ending);
  }
  // Throws Error if `client` may not use the session's backend, which a reload can have changed.
  void check_access(const Client* client) const;
  // Throws Error if the cell names another backend, or the config's routes would send it to one.
  void check_backend_of(const Request& cell, const std::string& cell_language) const;

  // The config that the session opened under, which it keeps through reloads.
  const BackendSetPtr backends;
  const SessionKey key;
  // The token that tells this session from earlier ones of the same name.
  std::string opening;
  std::string language;
  // The backend that was named or routed to. After a fallback, the sandbox is on another.
  std::string asked_backend;
  // The labels that chose the backend. They are unset if the caller named one.
  std::optional<Dictionary> routed_by;
  // The sandbox is null while the session opens, and stays null if the opening fails.
  std::shared_ptr<RunningSandbox> sandbox;
  // The error for later actions, which is set once the session has ended.
  std::optional<Error> ending;

  // The operation that is opening the session, or null once that is over.
  OperationState* opener = nullptr;
  // Whether a close cancelled the opener, whose caller is then told of the close.
  bool was_closed_while_opening = false;
  // The opener holds this, so that actions which need the sandbox can wait for it.
  FairSemaphore start_up;
  // The opener and then each cell hold this in turn, which keeps cells in order.
  FairSemaphore turns;
  // The actions that are waiting for admission, which the session's end must cancel.
  std::set<OperationState*> queued;
  // The listeners of ForwardPort, by the port inside the sandbox.
  std::map<uint16_t, PortForwarder> forwarders;

  // A Session handle keeps passing the Client that opened it, so that client's current rights are
  // looked up here.
  std::shared_ptr<const Client> opened_by;
  std::shared_ptr<const Client> current_client;

  Timer timer;
  Clock::time_point opened = Clock::now();
  Clock::time_point last_active = opened;
  // The number of actions under way, and how many of them keep the session from being idle.
  unsigned operations = 0;
  unsigned busy = 0;
};

using SessionPtr = std::shared_ptr<SessionState>;

// Counts one action as under way in a session, for as long as this object lives.
class SessionActivity {
 public:
  // Throws Error if the session has too many actions already.
  SessionActivity(SessionState& session, bool keeps_it_busy);
  SessionActivity(const SessionActivity&) = delete;
  SessionActivity& operator=(const SessionActivity&) = delete;
  ~SessionActivity();

 private:
  SessionState& session_;
  bool keeps_it_busy_;
};

}  // namespace sandhost::detail

// Carries out one of a Host's actions on a server, so that it ends as it would in a host of the
// caller's own. That takes several calls for a run that opens its session or is very large.
#pragma once

#include <cstdint>
#include <string>

#include "client/job.hpp"
#include "client/operate_call.hpp"
#include "client/replicas.hpp"
#include "client/session_book.hpp"

namespace sandhost::client {

// What all the actions of one client share.
struct ServerLink {
  Replicas replicas;
  // The backend for each new sandbox whose action names none.
  std::string backend;
  SessionBook sessions{};
  // The server's `max_message`.
  uint64_t max_message = 0;
};

// An action from its start to its result.
class RemoteAction {
 public:
  // Takes the action's place in its session's line, so construct actions in their order.
  RemoteAction(ServerLink& link, ClientJob& job, Action action);

  // Blocks until the action has ended. Call it once, on the job's thread.
  Result perform();

 private:
  Result perform_in_turn();
  Result run_in_named_session(Request request);
  bool forget_if_ended(const std::string& alias);
  std::string find_or_open_session(const Request& request);
  Result run(Request request);
  Result run_with_uploads(OutgoingAction& run, const OpenSession& sandbox);
  OutgoingAction prepare(Action action);
  OutgoingAction prepare_callers(Action action);
  bool fits(const OutgoingAction& outgoing) const;
  Result send(const OutgoingAction& outgoing);
  void keep_track(const v1::Start& start, const CallOutcome& outcome);

  ServerLink& link_;
  ClientJob& job_;
  Action action_;
  // The id that the result and the server's logs have.
  std::string id_;
  bool is_id_shared_ = false;
  SessionBook::Turn turn_;
};

}  // namespace sandhost::client

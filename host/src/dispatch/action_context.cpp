#include "dispatch/action_context.hpp"

#include <algorithm>

#include "admission/queueing.hpp"
#include "job/exchange.hpp"
#include "job/outcome.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {

SessionPtr ActionContext::find_session(const std::string& name) {
  SessionPtr session = sessions.find(session_key(name));
  if (operation.client == session->opened_by) operation.client = session->current_client;
  session->check_access(operation.client.get());
  return session;
}

Task<SessionPtr> ActionContext::wait_for_session(const std::string& name) {
  result.session = name;
  SessionPtr session = find_session(name);
  if (!session->sandbox) {
    const FairSemaphore::Permit opened = co_await acquire_permit(session->start_up, operation);
  }
  describe_session(*session);
  co_return std::move(session);
}

void ActionContext::describe_session(const SessionState& session) {
  session.check_open();
  result.session = session.key.id;
  result.backend = session.sandbox->backend.name;
  result.isolation = session.sandbox->isolation;
  result.attempts = std::max(result.attempts, 1U);
}

Task<FairSemaphore::Permit> ActionContext::admit_to(SessionState& session, WorkKind kind) {
  session.queued.insert(&operation);
  const ScopeExit dequeue([&] { session.queued.erase(&operation); });
  try {
    FairSemaphore::Permit permit = co_await admission.admit(kind, operation);
    session.check_open();
    co_return std::move(permit);
  } catch (const Error&) {
    // If the session's end cancelled the wait, the caller is told of the end and not of the cancel.
    session.check_open();
    throw;
  }
}

Task<> ActionContext::run_job(SessionState& session, const GuestJob& job,
                              std::optional<WorkKind> kind) {
  const SessionActivity activity(session, job.timeout || job.keeps_session);
  if (job.runs_code()) {
    co_await wait_until_recorded();
    session.check_open();
  }
  FairSemaphore::Permit permit;
  if (kind) permit = co_await admit_to(session, *kind);
  co_await exchange(*session.sandbox, job, operation, result);
  explain_loss(session);
}

void ActionContext::explain_loss(const SessionState& session) {
  if (session.sandbox->link().is_open()) return;
  // Work that ends because its session was closed has been cancelled, not lost.
  if (result.status == Status::lost && session.ending &&
      session.ending->code() == ErrorCode::session_closed) {
    return set_failure(result,
                       {ErrorCode::session_closed, "its session was closed", Status::cancelled});
  }
  result.state_lost = true;
  result.warnings.emplace_back("the session has ended, and its state and files are lost");
}

}  // namespace sandhost::detail

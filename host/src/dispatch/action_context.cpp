#include "dispatch/action_context.hpp"

#include <algorithm>

#include "job/exchange.hpp"
#include "job/outcome.hpp"
#include "runtime/scope_exit.hpp"
#include "session/waking.hpp"

namespace sandhost::detail {

SessionPtr ActionContext::find_session(const std::string& name) {
  result.session = name;
  operation.client = sessions.current_rights(operation.client);
  return sessions.state_of(session_key(name));
}

Task<SessionPtr> ActionContext::wait_for_session(const std::string& name) {
  SessionPtr session = find_session(name);
  co_await wait_until_awake(*session, *this);
  describe_session(*session);
  co_return std::move(session);
}

void ActionContext::describe_session(const SessionState& session) {
  session.check_open();
  session.check_access(operation.client.get());
  const BackendConfig& asked = session.backends->config.backend(session.record.settings.backend);
  operation.policy_owner = asked.has_own_policy ? asked.name : "";
  result.session = session.key.id;
  result.backend = session.sandbox->backend.name;
  result.isolation = session.sandbox->isolation;
  result.attempts = std::max(result.attempts, 1U);
  result.durable = session.is_durable;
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
  using enum SessionActivity::Kind;
  const SessionActivity activity(session, operation,
                                 job.timeout         ? timed
                                 : job.keeps_session ? busy
                                                     : idle);
  const std::shared_ptr<RunningSandbox> sandbox = session.sandbox;
  if (job.runs_code()) {
    co_await wait_until_recorded();
    session.check_open();
  }
  FairSemaphore::Permit permit;
  if (kind) permit = co_await admit_to(session, *kind);
  // A sync comes before each action, and would take the notices from it.
  if (job.type != Type::sync) session.give_notices(result, job.runs_code() && job.timeout);
  co_await exchange(*sandbox, job, operation, result);
  explain_loss(session, *sandbox);
}

void ActionContext::explain_loss(const SessionState& session, RunningSandbox& sandbox) {
  if (sandbox.link().is_open()) return;
  if (sandbox.dismissal) {
    if (result.status == Status::lost) set_failure(result, *sandbox.dismissal);
    return;
  }
  // Work that ends because its session was closed has been cancelled, not lost.
  if (result.status == Status::lost && session.ending &&
      session.ending->code() == ErrorCode::session_closed) {
    return set_failure(result,
                       {ErrorCode::session_closed, "its session was closed", Status::cancelled});
  }
  result.state_lost = true;
  result.warnings.emplace_back(
      session.is_durable
          ? "the session's sandbox has ended, and its next action wakes it from its last save"
          : "the session has ended, and its state and files are lost");
}

}  // namespace sandhost::detail

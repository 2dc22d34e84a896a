#include "dispatch/cell.hpp"

#include <exception>

#include "admission/queueing.hpp"
#include "job/request_jobs.hpp"
#include "runtime/scope_exit.hpp"
#include "session/closing.hpp"
#include "session/opening.hpp"
#include "session/waking.hpp"

namespace sandhost::detail {
namespace {

Task<SessionTurn> take_turn(ActionContext& context, const Request& request) {
  SessionTurn turn{context.find_session(request.session)};
  if (request.opens_session && !turn.session->is_here &&
      (request.replaces_ended_session || !context.sessions.ending_of(turn.session->key))) {
    const OpenSession options{.session = request.session,
                              .language = request.language,
                              .backend = request.backend,
                              .image = request.image,
                              .limits = request.limits,
                              .labels = request.labels};
    co_return co_await open_session(context.sessions, options, context, IfSessionExists::use);
  }
  turn.permit = co_await acquire_permit(turn.session->turns, context.operation);
  co_return std::move(turn);
}

// A session may end, or fail to open for an earlier cell, while this one waits. Its name then
// stands for a new state.
Task<SessionTurn> wait_for_turn(ActionContext& context, const Request& request) {
  for (;;) {
    SessionTurn turn = co_await take_turn(context, request);
    const bool has_opened_one = context.result.attempts > 0;
    if (!turn.session->ending || !request.replaces_ended_session || has_opened_one)
      co_return std::move(turn);
  }
}

Task<> run_in_turn(ActionContext& context, SessionState& session, const Request& request) {
  co_await wait_until_awake(session, context);
  context.describe_session(session);
  const std::shared_ptr<RunningSandbox> sandbox = session.sandbox;
  const Config& config = session.backends->config;
  const SessionSettings& settings = session.record.settings;
  const std::string language =
      request.language.empty() ? settings.language : config.language(request.language);
  session.check_backend_of(request, language);
  sandbox->limits.require_same(request.limits);
  // A session that fell back keeps to the limits of the backend that it asked for, so this throws
  // if the request's are too high for that backend.
  sandbox->limits.for_job(config.backend(settings.backend), request.limits);

  const SessionActivity activity(session, context.operation, SessionActivity::Kind::timed);
  if (!context.audit_record.empty()) co_await context.wait_until_recorded();
  const FairSemaphore::Permit permit = co_await context.admit_to(session, WorkKind::foreground);
  session.give_notices(context.result, true);
  session.is_in_cell = true;
  const ScopeExit done([&] { session.is_in_cell = false; });
  co_await run_request(*sandbox, request, language, context.operation, context.result);
  context.explain_loss(session, *sandbox);
}

}  // namespace

Task<> run_cell(ActionContext& context, const Request& request) {
  SessionTurn turn = co_await wait_for_turn(context, request);
  SessionState& session = *turn.session;
  const bool is_replacement = context.result.state_lost;
  // The session is closed even if the cell is refused, and a catch block cannot await.
  std::exception_ptr refusal;
  try {
    co_await run_in_turn(context, session, request);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  if (is_replacement) context.result.state_lost = true;
  try {
    if (request.closes_session && session.is_here) {
      // A durable session's close takes a turn of its own.
      if (session.is_durable) turn.permit.reset();
      co_await close_session(turn.session, {}, context.operation);
    }
  } catch (const Error& error) {
    context.result.warnings.emplace_back(error.what());
  }
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace sandhost::detail

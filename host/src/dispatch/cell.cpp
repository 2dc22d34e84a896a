#include "dispatch/cell.hpp"

#include <exception>

#include "admission/queueing.hpp"
#include "job/request_jobs.hpp"

namespace sandhost::detail {
namespace {

Task<SessionTurn> wait_for_turn(ActionContext& context, const Request& request) {
  if (request.opens_session && !context.sessions.knows(context.session_key(request.session))) {
    const OpenSession options{.session = request.session,
                              .language = request.language,
                              .backend = request.backend,
                              .limits = request.limits,
                              .labels = request.labels};
    co_return co_await context.sessions.open(context.backends, options, context);
  }
  SessionTurn turn{context.find_session(request.session)};
  turn.permit = co_await acquire_permit(turn.session->turns, context.operation);
  if (!context.audit_record.empty()) {
    const SessionActivity waiting(*turn.session, true);
    co_await context.wait_until_recorded();
  }
  co_return std::move(turn);
}

Task<> run_in_turn(ActionContext& context, SessionState& session, const Request& request) {
  context.describe_session(session);
  session.check_access(context.operation.client.get());
  RunningSandbox& sandbox = *session.sandbox;
  const Config& config = session.backends->config;
  const std::string language =
      request.language.empty() ? session.language : config.language(request.language);
  session.check_backend_of(request, language);
  sandbox.limits.require_same(request.limits);
  // A session that fell back keeps to the limits of the backend that it asked for. Resolving the
  // output limit against that backend throws if the limit is too high.
  if (request.limits.output) {
    ResolvedLimits::resolve(config.backend(session.asked_backend),
                            {.output = request.limits.output});
  }

  const SessionActivity activity(session, true);
  const FairSemaphore::Permit permit = co_await context.admit_to(session, WorkKind::foreground);
  co_await run_request(sandbox, request, language, context.operation, context.result);
  context.explain_loss(session);
}

}  // namespace

Task<> run_cell(ActionContext& context, const Request& request) {
  context.result.session = request.session;
  const SessionTurn turn = co_await wait_for_turn(context, request);
  SessionState& session = *turn.session;
  // The session is closed even if the cell is refused, and a catch block cannot await.
  std::exception_ptr refusal;
  try {
    co_await run_in_turn(context, session, request);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  try {
    if (request.closes_session && !session.ending) {
      co_await context.sessions.close(session.key, session.opening);
    }
  } catch (const PluginTimeout& error) {
    context.result.warnings.emplace_back(error.what());
  }
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace sandhost::detail

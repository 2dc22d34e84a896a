#include "dispatch/dispatcher.hpp"

#include "dispatch/run.hpp"
#include "dispatch/session_jobs.hpp"

namespace sandhost::detail {
namespace {

constexpr unsigned kMaxOperationsPerSession = 1024;
constexpr size_t kMaxForwardedPorts = 64;

// Counts one operation in a session.
class Activity {
 public:
  Activity(SessionState& session, bool keeps_it_busy)
      : session_(session), weight_(keeps_it_busy ? 1 : 0) {
    if (session.operations >= kMaxOperationsPerSession) {
      throw Error("QueueFull", fmt::format("this session already has {} operations under way",
                                           session.operations));
    }
    ++session_.operations;
    session_.busy += weight_;
  }
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity() {
    --session_.operations;
    session_.busy -= weight_;
    session_.last_active = Clock::now();
  }

 private:
  SessionState& session_;
  unsigned weight_;
};

// A reload may have taken the session's backend from the client since it opened.
void check_access(const SessionState& session, const OperationState& progress) {
  const std::string& backend =
      session.sandbox ? session.sandbox->backend.name : session.asked_backend;
  session.context->config.require_access(progress.client.get(), backend);
}

// The kind of place that a session's action needs, if it needs one.
template <class SessionAction>
std::optional<Admission::Kind> place_for(const SessionAction& action, Streaming streaming) {
  using Kind = Admission::Kind;
  if constexpr (std::is_same_v<SessionAction, Command>) {
    if (action.terminal) return Kind::background;
    if (!action.background) return Kind::foreground;
    return action.keeps_session ? Kind::awaited_background : Kind::background;
  } else if constexpr (std::is_same_v<SessionAction, ReadFile> ||
                       std::is_same_v<SessionAction, SaveWorkspace> ||
                       std::is_same_v<SessionAction, ListFiles>) {
    return streaming.output ? Kind::streamed_download : Kind::download;
  } else {
    return std::nullopt;
  }
}

void describe_place(const SessionState& session, Result& result) {
  session.check_open();
  result.session = session.key.id;
  result.backend = session.sandbox->backend.name;
  result.isolation = session.sandbox->isolation;
  result.attempts = std::max(result.attempts, 1U);
}

// Work that ends because its session was closed has been cancelled, not lost.
void explain_loss(const SessionState& session, Result& result) {
  if (session.sandbox->link().is_open()) return;
  if (result.status == Status::lost && session.ending &&
      session.ending->name() == "SessionClosed") {
    return set_failure(result, Status::cancelled, "SessionClosed", "its session was closed");
  }
  result.state_lost = true;
  result.warnings.emplace_back("the session has ended, and its state and files are lost");
}

}  // namespace

Dispatcher::Dispatcher(Runtime& runtime, std::shared_ptr<const Config> config, bool warm)
    : runtime_(runtime),
      warm_(warm),
      context_(std::make_shared<Context>(runtime, std::move(config), warm)),
      next_drop_(runtime.loop, [this] { drop_unused_contexts(); }),
      admission_(context_->config),
      sessions_(runtime) {}

void Dispatcher::fill_default_pool() {
  try {
    if (warm_) context_->backend(context_->config.backend("")).fill_pool();
  } catch (const std::exception& error) {
    runtime_.log(LogLevel::warning, "cannot fill the pool: {}", error.what());
  }
}

void Dispatcher::reload(std::shared_ptr<const Config> config) {
  runtime_.log.set_level(config->log_level);
  runtime_.buffers->resize(config->buffer_budget);
  admission_.configure(*config);
  context_->stop_warming();
  replaced_.push_back(
      std::exchange(context_, std::make_shared<Context>(runtime_, std::move(config), warm_)));
  drop_unused_contexts();
  fill_default_pool();
}

void Dispatcher::drop_unused_contexts() {
  std::erase_if(replaced_,
                [](const ContextPtr& each) { return each.use_count() == 1 && each->is_idle(); });
  if (!replaced_.empty()) next_drop_.set(Clock::now() + 1s);
}

void Dispatcher::update_client(const std::shared_ptr<const Client>& client) {
  sessions_.update_client(client);
  for (const auto& [progress, result] : under_way_) {
    if (!progress->client || progress->client->name != client->name) continue;
    // A backend that has left the config is still used by what began there, so only a client's own
    // list, or the loss of one, takes a backend away.
    const bool keeps_backend = result->backend.empty() ||
                               (client->backends.empty() && progress->client->backends.empty()) ||
                               context_->config.allows(client.get(), result->backend);
    progress->client = client;
    if (keeps_backend) continue;
    progress->cancel_reason = "its client may no longer use this backend";
    progress->cancel();
  }
}

void Dispatcher::remove_client(const std::string& name) {
  for (const auto& [progress, result] : under_way_) {
    if (!progress->client || progress->client->name != name) continue;
    progress->cancel_reason = "its client was removed";
    progress->cancel();
  }
  sessions_.close_all_of(name);
}

Load Dispatcher::load() const {
  return {admission_.running(), admission_.queued(), sessions_.count(), context_->pool_levels()};
}

Task<> Dispatcher::perform(Action action, std::shared_ptr<OperationState> progress,
                           Clock::time_point asked_at) {
  Waker waker(runtime_.loop);
  progress->waker = &waker;
  Result result;
  under_way_.emplace(progress.get(), &result);
  const auto* request = std::get_if<Request>(&action);
  if (request) result.id = request->id;
  AuditLog::Record audited;
  try {
    runtime_.audit.begin(audited, action, progress->client_name(), result);
    co_await runtime_.audit.wait_for_opening(audited);
    Task<> work =
        std::visit([&](auto& each) { return this->carry_out(each, *progress, result); }, action);
    co_await work;
  } catch (const Error& error) {
    set_failure(result, error.status(), error.name(), error.what());
  } catch (const std::exception& error) {
    set_failure(result, result.isolation.empty() ? Status::unavailable : Status::lost, "HostError",
                error.what());
  }
  under_way_.erase(progress.get());
  progress->waker = nullptr;
  result.duration = Clock::now() - asked_at;
  result.queued = progress->queued;
  result.client = progress->client;
  co_await runtime_.audit.finish(audited, result);
  if (request) {
    runtime_.log(LogLevel::debug, "run {}: {} on backend {} after {} attempt(s), in {:.1f} ms",
                 quote(result.id), to_string(result.status), quote(result.backend), result.attempts,
                 result.duration.count());
  }
  progress->finish(std::move(result));
}

Task<> Dispatcher::carry_out(Request& request, OperationState& progress, Result& result) {
  if (!request.session.empty()) co_return co_await run_cell(request, progress, result);
  const Gate::Pass pass = co_await admission_.admit(Admission::Kind::foreground, progress);
  const ContextPtr context = context_;
  co_await run_fresh(*context, request, progress, result);
}

Task<> Dispatcher::run_cell(const Request& request, OperationState& progress, Result& result) {
  result.session = request.session;
  SessionPtr session;
  Gate::Pass turn;
  if (request.opens_session && !sessions_.knows({progress.client_name(), request.session})) {
    const OpenSession options{
        request.session, request.language, request.backend, request.limits, {}, request.labels};
    co_await sessions_.open(context_, options, progress, result, session, turn);
  } else {
    session = find_session(request.session, progress);
    turn = co_await session->turns.enter(progress, std::nullopt);
  }
  std::exception_ptr refusal;
  try {
    co_await run_in_turn(*session, request, progress, result);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  if (request.closes_session && !session->ending) {
    co_await sessions_.close(session->key, session->opening);
  }
  if (refusal) std::rethrow_exception(refusal);
}

Task<> Dispatcher::run_in_turn(SessionState& session, const Request& request,
                               OperationState& progress, Result& result) {
  describe_place(session, result);
  check_access(session, progress);
  Sandbox& sandbox = *session.sandbox;
  const Config& config = session.context->config;
  const std::string language =
      request.language.empty() ? session.language : config.language(request.language);
  session.check_backend_of(request, language);
  sandbox.budget.require_same(request.limits);
  // A session that fell back keeps to the limits of the backend that it asked for.
  if (request.limits.output) {
    ResolvedLimits::resolve(config.backend(session.asked_backend),
                            {.output = request.limits.output});
  }

  const Activity activity(session, true);
  const Gate::Pass pass = co_await admit_to(session, Admission::Kind::foreground, progress);
  co_await run_in(sandbox, request, language, progress, result);
  explain_loss(session, result);
}

Task<> Dispatcher::carry_out(const OpenSession& open, OperationState& progress, Result& result) {
  SessionPtr session;
  Gate::Pass turn;
  co_await sessions_.open(context_, open, progress, result, session, turn);
  describe_place(*session, result);
  result.opening = session->opening;
  result.workspace = session->sandbox->link().workspace();
}

Task<> Dispatcher::carry_out(const CloseSession& close, OperationState& progress, Result& result) {
  result.session = close.session;
  const SessionKey key{progress.client_name(), close.session};
  co_await sessions_.close(key, close.opening);
}

SessionPtr Dispatcher::find_session(const std::string& id, OperationState& progress) const {
  SessionPtr session = sessions_.find({progress.client_name(), id});
  if (progress.client == session->opened_by) progress.client = session->current_client;
  check_access(*session, progress);
  return session;
}

Task<Gate::Pass> Dispatcher::admit_to(SessionState& session, Admission::Kind kind,
                                      OperationState& progress) {
  Gate::Pass pass;
  std::exception_ptr refusal;
  session.queued.insert(&progress);
  try {
    pass = co_await admission_.admit(kind, progress);
  } catch (const std::exception&) {
    refusal = std::current_exception();
  }
  session.queued.erase(&progress);
  session.check_open();
  if (refusal) std::rethrow_exception(refusal);
  co_return std::move(pass);
}

Task<SessionPtr> Dispatcher::find_when_open(const std::string& id, OperationState& progress,
                                            Result& result) {
  result.session = id;
  SessionPtr session = find_session(id, progress);
  if (!session->sandbox) {
    const Gate::Pass opened = co_await session->start_up.enter(progress, std::nullopt);
  }
  describe_place(*session, result);
  co_return std::move(session);
}

Task<> Dispatcher::carry_out(const ForwardPort& forward, OperationState& progress, Result& result) {
  const SessionPtr session = co_await find_when_open(forward.session, progress, result);
  auto& forwarders = session->forwarders;
  if (forwarders.size() >= kMaxForwardedPorts && !forwarders.contains(forward.port)) {
    throw Error("BadRequest",
                fmt::format("a session can forward at most {} ports", kMaxForwardedPorts));
  }
  result.port = forwarders.try_emplace(forward.port, runtime_, session->sandbox, forward.port)
                    .first->second.port();
}

template <class SessionAction>
Task<> Dispatcher::carry_out(const SessionAction& action, OperationState& progress,
                             Result& result) {
  const SessionPtr session = co_await find_when_open(action.session, progress, result);
  const Job job = job_for(action, *session->sandbox, progress.streaming);
  const Activity activity(*session, job.timeout || job.keeps_session);
  Gate::Pass pass;
  const std::optional<Admission::Kind> kind = place_for(action, job.streaming);
  if (kind) pass = co_await admit_to(*session, *kind, progress);
  co_await exchange(*session->sandbox, job, progress, result);
  explain_loss(*session, result);
}

void Dispatcher::shut_down() {
  // Cancelled runs still return their files, and nobody may be left to make room for those.
  runtime_.buffers->resize(UINT64_MAX);
  for (const auto& [progress, result] : under_way_) progress->cancel();
  sessions_.close_all();
  next_drop_.cancel();
  context_->shut_down();
  for (const ContextPtr& each : replaced_) each->shut_down();
}

}  // namespace sandhost::detail

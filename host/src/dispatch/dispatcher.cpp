#include "dispatch/dispatcher.hpp"

#include <algorithm>
#include <exception>

#include "base/error_text.hpp"
#include "dispatch/handlers.hpp"
#include "job/outcome.hpp"
#include "runtime/action_id.hpp"
#include "runtime/scope_exit.hpp"
#include "session/closing.hpp"

namespace sandhost::detail {
namespace {

// Logs each action that a backend has failed and, for debugging, the end of any other run, command
// or opening.
void log_ending(const Log& log, const Action& action, const Result& result,
                const std::string& client) {
  const bool has_failed = result.status == Status::unavailable || result.status == Status::lost;
  if (has_failed && result.error) {
    // Once there is a sandbox, any error but its loss is in the guest's words, which may quote
    // code.
    const bool is_hosts_text = result.status == Status::lost || result.isolation.empty();
    log(LogLevel::info, "request {}: {} is {} after {} attempt(s): {}", name_in_log(result, client),
        action_name(action), to_string(result.status), result.attempts,
        is_hosts_text ? result.error->message
                      : "backend " + quote(result.backend) + " could not start the code");
  } else if (std::visit([]<class T>(const T&) { return TracedAction<T>; }, action)) {
    log(LogLevel::debug, "{} {}: {} on backend {} after {} attempt(s), in {:.1f} ms",
        action_name(action), name_in_log(result, client), to_string(result.status),
        quote(result.backend), result.attempts, result.duration.count());
  }
}

}  // namespace

Dispatcher::Dispatcher(Runtime& runtime, std::shared_ptr<const Config> config, bool warm)
    : runtime_(runtime),
      warm_(warm),
      backends_(std::make_shared<BackendSet>(runtime, std::move(config), resources_, warm)),
      admission_(backends_->config),
      sessions_(runtime, backends_) {}

Task<> Dispatcher::perform(Action action, std::shared_ptr<OperationState> operation,
                           Clock::time_point asked_at) {
  Waker waker(runtime_.loop);
  operation->waker = &waker;
  ActionContext context{
      {runtime_, *operation, identified_result(action)}, admission_, sessions_, backends_};
  Result& result = context.result;
  under_way_.insert(&context);
  try {
    runtime_.audit.begin(context.audit_record, action, operation->client_name(), result);
    co_await handle_action(context, action);
  } catch (const Error& error) {
    set_failure(result, error);
  } catch (const std::exception& error) {
    // The isolation is known once there is a sandbox, and from then on code may have run.
    set_failure(result, {ErrorCode::host_error, error.what(),
                         result.isolation.empty() ? Status::unavailable : Status::lost});
  }
  under_way_.erase(&context);
  operation->waker = nullptr;
  result.duration = Clock::now() - asked_at;
  Timing& timing = result.timing;
  timing.queued = operation->queued;
  const Elapsed unqueued = result.duration - timing.queued;
  if (operation->code_began_at) {
    timing.run = std::min(timing.run, unqueued);
    timing.start =
        std::max<Elapsed>(*operation->code_began_at - asked_at - timing.queued, Elapsed());
  } else {
    (std::holds_alternative<Request>(action) ? timing.start : timing.run) = unqueued;
  }
  result.client = operation->client;
  if (!context.audit_record.empty()) co_await runtime_.audit.finish(context.audit_record, result);
  log_ending(runtime_.log, action, result, operation->client_name());
  operation->finish(std::move(result));
}

Task<> Dispatcher::maintain(std::string name, Maintenance work) {
  const BackendSetPtr backends = backends_;
  SandboxProvider& provider = backends->provider(backends->config.backend(name));
  const auto scope = maintenance_.emplace(maintenance_.end(), runtime_.loop);
  const ScopeExit unlist([&] { maintenance_.erase(scope); });
  co_await work(provider, *scope);
}

void Dispatcher::fill_default_pool() {
  try {
    if (warm_) backends_->provider(backends_->config.backend("")).pools().usual().fill();
  } catch (const std::exception& error) {
    runtime_.log(LogLevel::warning, "cannot fill the pool: {}", error.what());
  }
}

void Dispatcher::reload(std::shared_ptr<const Config> config) {
  runtime_.log.set_level(config->log_level);
  runtime_.buffers->resize(config->buffer_budget);
  admission_.configure(*config);
  backends_->stop_pools();
  backends_ = std::make_shared<BackendSet>(runtime_, std::move(config), resources_, warm_);
  fill_default_pool();
}

void Dispatcher::update_client(const std::shared_ptr<const Client>& client) {
  sessions_.update_client(client);
  for (const RunningAction* action : under_way_) {
    OperationState& operation = action->operation;
    if (!operation.client || operation.client->name != client->name) continue;
    // Work goes on using a backend that has left the config. It loses its backend only through the
    // client's own list of backends, or through the removal of that list.
    const auto keeps = [&](const std::string& backend) {
      return backend.empty() || (client->backends.empty() && operation.client->backends.empty()) ||
             backends_->config.allows(client.get(), backend);
    };
    const bool keeps_backend = keeps(action->result.backend) && keeps(operation.policy_owner);
    operation.client = client;
    if (keeps_backend) continue;
    operation.cancel_reason = "its client may no longer use this backend";
    operation.cancel();
  }
}

void Dispatcher::remove_client(const std::string& name) {
  for (const RunningAction* action : under_way_) {
    OperationState& operation = action->operation;
    if (!operation.client || operation.client->name != name) continue;
    operation.cancel_reason = "its client was removed";
    operation.cancel();
  }
  close_sessions(sessions_, name);
}

Load Dispatcher::load() const {
  const auto is_durable = [](const auto& entry) { return entry.second->is_durable; };
  return {
      .running = admission_.running() - resources_.cpus.waiting(),
      .queued = admission_.queued() + resources_.cpus.waiting(),
      .sessions = sessions_.awake().size(),
      .pools = backends_->pool_levels(),
      .durable_sessions = static_cast<size_t>(std::ranges::count_if(sessions_.awake(), is_durable)),
      .sleeping_sessions = sessions_.sleepers().size()};
}

void Dispatcher::shut_down() {
  // Cancelled runs still return their files, and no caller may be left to make room for them.
  runtime_.buffers->resize(UINT64_MAX);
  for (const RunningAction* action : under_way_) action->operation.cancel();
  for (BackgroundScope& scope : maintenance_) scope.cancel("the host was closed");
  sessions_.is_closing = true;
  close_sessions(sessions_, std::nullopt);
  backends_->stop_pools();
}

}  // namespace sandhost::detail

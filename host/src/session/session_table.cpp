#include "session/session_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "admission/queueing.hpp"
#include "backend/failover.hpp"
#include "base/error_text.hpp"
#include "base/random.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kRememberedEndings = 20000;

// The task holds the sandbox, which the session may let go of first.
Task<> destroy_sandbox(std::shared_ptr<RunningSandbox> sandbox, std::string why) {
  co_await sandbox->destroy(std::move(why));
}

}  // namespace

void SessionTable::check_room(const Config& config, const Client* client) {
  if (open_.size() >= config.sessions.max_open) {
    throw Error(
        ErrorCode::too_many_sessions,
        fmt::format("{} sessions are open, which is sessions.max_open; close some, or raise it",
                    open_.size()));
  }
  if (!client) return;
  const auto counted = open_by_client_.find(client->name);
  const size_t own = counted == open_by_client_.end() ? 0 : counted->second;
  if (own >= client->max_sessions) {
    throw Error(ErrorCode::too_many_sessions,
                fmt::format("the client {} may have {} sessions open; close some, or raise its "
                            "`max_sessions`",
                            quote(client->name), client->max_sessions));
  }
  const unsigned total = config.sessions.max_open;
  if (own > 0 && !client->is_only_client && open_.size() + reserved_part(total) >= total) {
    throw Error(ErrorCode::too_many_sessions,
                fmt::format("{} sessions are open, and the rest of sessions.max_open is kept for "
                            "clients that have none; close some, or raise it",
                            open_.size()));
  }
}

void SessionTable::remove(const SessionKey& key) {
  if (--open_by_client_[key.client] == 0) open_by_client_.erase(key.client);
  open_.erase(key);
}

SessionPtr SessionTable::add(BackendSetPtr backends, const OpenSession& options,
                             OperationState& opener) {
  const Config& config = backends->config;
  const Client* client = opener.client.get();
  const SessionKey key{opener.client_name(),
                       options.session.empty() ? random_hex(32) : options.session};
  if (open_.contains(key)) {
    throw Error(ErrorCode::session_exists, "the session " + quote(key.id) + " is already open");
  }
  check_room(config, client);
  auto session =
      std::make_shared<SessionState>(std::move(backends), key, [this, key] { check_expiry(key); });
  session->language = config.language(options.language);
  session->asked_backend =
      config.route(options.backend, session->language, options.labels, client).name;
  if (options.backend.empty()) session->routed_by = options.labels;
  session->opening = options.opening.empty() ? random_hex(16) : options.opening;
  session->opened_by = session->current_client = opener.client;
  session->opener = &opener;
  opener.cleanup = std::make_shared<WaitGroup>(runtime_.loop);
  open_[key] = session;
  ++open_by_client_[key.client];
  return session;
}

Task<SessionTurn> SessionTable::open(BackendSetPtr backends, const OpenSession& options,
                                     RunningAction& action) {
  OperationState& operation = action.operation;
  SessionTurn turn{add(std::move(backends), options, operation)};
  SessionState& session = *turn.session;
  // The group may be destroyed only on the loop, so the operation does not keep it past this call.
  const WaitGroup::Member opening = operation.join_cleanup();
  const ScopeExit done([&] {
    operation.cleanup = nullptr;
    session.opener = nullptr;
  });
  try {
    const FairSemaphore::Permit starting = co_await acquire_permit(session.start_up, operation);
    turn.permit = co_await acquire_permit(session.turns, operation);
    co_await action.wait_until_recorded();
    const SandboxNeeds needs{session.language, options.limits, options.env};
    Failover failover(*session.backends, session.backends->config.backend(session.asked_backend),
                      operation, action.result);
    SandboxPtr sandbox = co_await failover.next_sandbox(needs);
    session.check_open();
    session.sandbox = std::move(sandbox);
  } catch (const std::exception& failure) {
    if (session.was_closed_while_opening) session.check_open();
    fail_opening(session, failure);
    throw;
  }
  ended_.erase(session.key);
  session.sandbox->link().on_change = [timer = &session.timer] { timer->set(Clock::now()); };
  session.last_active = Clock::now();
  check_expiry(session.key);
  runtime_.log(LogLevel::debug, "a session opened on backend {}; {} are open",
               action.result.backend, open_.size());
  co_return std::move(turn);
}

// The actions that were queued behind the opening fail with the same error. A cancel is the
// exception, because their callers did not ask for it.
void SessionTable::fail_opening(SessionState& session, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  if (!session.ending) remove(session.key);
  session.ending = error && error->status() != Status::cancelled
                       ? *error
                       : Error(ErrorCode::unavailable,
                               std::string("the session did not open: ") + failure.what());
}

SessionPtr SessionTable::find(const SessionKey& key) const {
  if (const auto found = open_.find(key); found != open_.end()) return found->second;
  if (const auto found = ended_.find(key); found != ended_.end()) throw Error(found->second);
  throw Error(ErrorCode::unknown_session,
              "the session " + quote(key.id) + " is unknown to this host; open one first");
}

void SessionTable::check_expiry(const SessionKey& key) {
  const SessionPtr session = open_.at(key);
  const auto& limits = session->backends->config.sessions;
  const GuestLink& link = session->sandbox->link();
  const auto now = Clock::now();
  const auto too_old = session->opened + limits.max_lifetime;
  const auto too_idle = (session->busy ? now : std::max(session->last_active, link.last_used())) +
                        limits.idle_timeout;
  if (!link.is_open()) {
    // The sandbox is not destroyed here, because the jobs that were running must first ask the
    // plugin whether it ran out of memory. It goes when the last of them lets go of the session.
    end(session, ErrorCode::session_lost,
        "was lost, with its state and files: " + link.why_closed());
  } else if (now >= too_old || now >= too_idle) {
    const std::string how =
        now >= too_old
            ? "expired at sessions.max_lifetime, " + describe_duration(limits.max_lifetime)
            : "expired after it was idle for sessions.idle_timeout, " +
                  describe_duration(limits.idle_timeout);
    end(session, ErrorCode::session_expired, how);
    runtime_.spawn(destroy_sandbox(session->sandbox, "its session " + how));
  } else {
    session->timer.set(std::min(too_old, too_idle));
  }
}

void SessionTable::end(const SessionPtr& session, ErrorCode code, const std::string& how) {
  session->ending =
      Error(code, "the session " + quote(session->key.id) + " " + how + "; open a new one");
  session->timer.cancel();
  session->forwarders.clear();
  for (OperationState* action : session->queued) action->cancel();
  if (session->sandbox) session->sandbox->link().on_change = nullptr;
  if (ended_.insert_or_assign(session->key, *session->ending).second) {
    ended_order_.push_back(session->key);
  }
  if (ended_order_.size() > kRememberedEndings) {
    ended_.erase(ended_order_.front());
    ended_order_.pop_front();
  }
  remove(session->key);
  runtime_.log(LogLevel::debug, "a session {}", how);
}

Task<> SessionTable::close(SessionKey key, std::string opening) {
  if (!open_.contains(key) && ended_.contains(key)) co_return;
  const SessionPtr session = find(key);
  if (!opening.empty() && opening != session->opening) co_return;
  end(session, ErrorCode::session_closed, "was closed");
  if (session->sandbox) co_return co_await session->sandbox->destroy("its session was closed");
  // The opener, the sandbox that it may have and the plugin call that it abandons are all members
  // of this group.
  const std::shared_ptr<WaitGroup> cleanup = session->opener->cleanup;
  session->was_closed_while_opening = !session->opener->cancelled();
  session->opener->cancel();
  co_await cleanup->wait();
}

void SessionTable::close_all() {
  while (!open_.empty()) runtime_.spawn(close(open_.begin()->first, {}));
}

void SessionTable::update_client(const std::shared_ptr<const Client>& client) {
  for (auto each = open_.lower_bound({client->name});
       each != open_.end() && each->first.client == client->name; ++each) {
    each->second->current_client = client;
  }
}

void SessionTable::close_all_of(const std::string& client) {
  for (auto next = open_.lower_bound({client}); next != open_.end() && next->first.client == client;
       next = open_.lower_bound({client})) {
    runtime_.spawn(close(next->first, {}));
  }
}

}  // namespace sandhost::detail

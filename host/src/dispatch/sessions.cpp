#include "dispatch/sessions.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kRememberedEndings = 20000;

Task<> destroy(std::shared_ptr<Sandbox> sandbox, std::string why) {
  co_await sandbox->destroy(std::move(why));
}

}  // namespace

void SessionState::check_backend_of(const Request& cell, const std::string& cell_language) const {
  const std::string& actual = sandbox->backend.name;
  const auto require_here = [&](const std::string& wanted, const char* cause) {
    if (wanted == asked_backend || wanted == actual) return;
    throw Error("BadRequest", fmt::format("this session is on backend {}, and cannot move to {}{}",
                                          quote(actual), quote(wanted), cause));
  };
  if (!cell.backend.empty()) return require_here(cell.backend, "");

  constexpr const char* kRouted =
      ", where a route sends this cell's labels or language; run it in a session of its own";
  const Config& config = context->config;
  const Route* own = config.find_route(cell_language, cell.labels);
  if (own && !own->labels.empty()) require_here(own->backend, kRouted);
  if (!routed_by) return;
  // A route may also need the cell's language, or some labels of the session's with the cell's.
  Dictionary labels = cell.labels;
  labels.insert(routed_by->begin(), routed_by->end());
  const Route* joint = config.find_route(cell_language, labels);
  if (joint && !(joint->labels.empty() && joint->language.empty())) {
    require_here(joint->backend, kRouted);
  }
}

void Sessions::check_room(const Config& config, const Client* client) {
  if (open_.size() >= config.sessions.max_open) {
    throw Error(
        "TooManySessions",
        fmt::format("{} sessions are open, which is sessions.max_open; close some, or raise it",
                    open_.size()));
  }
  if (!client) return;
  const auto counted = open_by_client_.find(client->name);
  const size_t own = counted == open_by_client_.end() ? 0 : counted->second;
  if (own >= client->max_sessions) {
    throw Error("TooManySessions",
                fmt::format("the client {} may have {} sessions open; close some, or raise its "
                            "`max_sessions`",
                            quote(client->name), client->max_sessions));
  }
  const unsigned total = config.sessions.max_open;
  if (own > 0 && !client->is_only_client && open_.size() + reserved_part(total) >= total) {
    throw Error("TooManySessions",
                fmt::format("{} sessions are open, and the rest of sessions.max_open is kept for "
                            "clients that have none; close some, or raise it",
                            open_.size()));
  }
}

void Sessions::forget(const SessionKey& key) {
  if (--open_by_client_[key.client] == 0) open_by_client_.erase(key.client);
  open_.erase(key);
}

Task<> Sessions::open(ContextPtr context, const OpenSession& options, OperationState& progress,
                      Result& result, SessionPtr& session, Gate::Pass& turn) {
  const Config& config = context->config;
  const Client* client = progress.client.get();
  const SessionKey key{progress.client_name(),
                       options.session.empty() ? random_hex(32) : options.session};
  if (open_.contains(key)) {
    throw Error("SessionExists", "the session " + quote(key.id) + " is already open");
  }
  check_room(config, client);
  const Needs needs{config.language(options.language), options.limits, options.env};
  const BackendConfig& first =
      config.route(options.backend, needs.language, options.labels, client);
  session = std::make_shared<SessionState>(context, key, [this, key] { check_clocks(key); });
  session->opening = options.opening.empty() ? random_hex(16) : options.opening;
  session->language = needs.language;
  session->opened_by = session->current_client = progress.client;
  session->asked_backend = first.name;
  if (options.backend.empty()) session->routed_by = options.labels;
  open_[key] = session;
  ++open_by_client_[key.client];
  try {
    const Gate::Pass starting = co_await session->start_up.enter(progress, std::nullopt);
    turn = co_await session->turns.enter(progress, std::nullopt);
    Attempts attempts(*context, first, progress, result);
    session->sandbox = co_await attempts.next_sandbox(needs);
    session->check_open();
    ended_.erase(key);
    session->sandbox->link().on_change = [timer = &session->timer] { timer->set(Clock::now()); };
    session->last_active = Clock::now();
    check_clocks(key);
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    const bool is_shared = error && error->status() != Status::cancelled;
    if (!session->ending) forget(key);
    session->ending =
        is_shared ? *error
                  : Error(kUnavailable, std::string("the session did not open: ") + failure.what(),
                          Status::unavailable);
    throw;
  }
  runtime_.log(LogLevel::debug, "a session opened on backend {}; {} are open", result.backend,
               open_.size());
}

SessionPtr Sessions::find(const SessionKey& key) const {
  if (const auto found = open_.find(key); found != open_.end()) return found->second;
  if (const auto found = ended_.find(key); found != ended_.end()) throw Error(found->second);
  throw Error("UnknownSession",
              "the session " + quote(key.id) + " is unknown to this host; open one first");
}

void Sessions::check_clocks(const SessionKey& key) {
  const SessionPtr session = open_.at(key);
  const auto& limits = session->context->config.sessions;
  const GuestLink& link = session->sandbox->link();
  const auto now = Clock::now();
  const auto too_old = session->opened + limits.max_lifetime;
  const auto too_idle = (session->busy ? now : std::max(session->last_active, link.last_used())) +
                        limits.idle_timeout;
  if (!link.is_open()) {
    // What was running must first ask the backend why, which it cannot once the sandbox is gone.
    end(session, "SessionLost", "was lost, with its state and files: " + link.why_closed());
  } else if (now >= too_old || now >= too_idle) {
    const std::string how =
        now >= too_old
            ? "expired at sessions.max_lifetime, " + describe_duration(limits.max_lifetime)
            : "expired after it was idle for sessions.idle_timeout, " +
                  describe_duration(limits.idle_timeout);
    end(session, "SessionExpired", how);
    runtime_.spawn(destroy(session->sandbox, "its session " + how));
  } else {
    session->timer.set(std::min(too_old, too_idle));
  }
}

void Sessions::end(const SessionPtr& session, const char* name, const std::string& how) {
  session->ending =
      Error(name, "the session " + quote(session->key.id) + " " + how + "; open a new one");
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
  forget(session->key);
  runtime_.log(LogLevel::debug, "a session {}", how);
}

Task<> Sessions::close(SessionKey key, std::string opening) {
  if (!open_.contains(key) && ended_.contains(key)) co_return;
  const SessionPtr session = find(key);
  if (!opening.empty() && opening != session->opening) co_return;
  end(session, "SessionClosed", "was closed");
  if (session->sandbox) co_await destroy(session->sandbox, "its session was closed");
}

void Sessions::close_all() {
  while (!open_.empty()) runtime_.spawn(close(open_.begin()->first, {}));
}

void Sessions::update_client(const std::shared_ptr<const Client>& client) {
  for (auto each = open_.lower_bound({client->name});
       each != open_.end() && each->first.client == client->name; ++each) {
    each->second->current_client = client;
  }
}

void Sessions::close_all_of(const std::string& client) {
  for (auto next = open_.lower_bound({client}); next != open_.end() && next->first.client == client;
       next = open_.lower_bound({client})) {
    runtime_.spawn(close(next->first, {}));
  }
}

}  // namespace sandhost::detail

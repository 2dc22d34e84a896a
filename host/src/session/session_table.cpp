#include "session/session_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error_text.hpp"
#include "session/upkeep.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kRememberedEndings = 20000;

}  // namespace

SessionTable::SessionTable(Runtime& host, const BackendSetPtr& newest)
    : runtime(host),
      backends(newest),
      stores(host),
      expiry_timer(host.loop, [this] { expire_sleepers(*this); }),
      handover_timer(host.loop, [this] { look_for_waiting_hosts(*this); }) {}

SessionPtr SessionTable::state_of(const SessionKey& key) {
  std::weak_ptr<SessionState>& known = states_[key];
  if (SessionPtr session = known.lock()) return session;
  auto session = std::make_shared<SessionState>(*this, key);
  known = session;
  if (const auto found = sleepers_.find(key); found != sleepers_.end()) {
    const Sleeper& sleeper = found->second;
    session->is_here = true;
    session->entry = std::make_shared<StoreEntry>(sleeper.store, sleeper.folder);
    session->record.opening = sleeper.opening;
    session->snapshots = sleeper.snapshots;
    session->opened = sleeper.opened;
  }
  return session;
}

void SessionTable::forget(const SessionKey& key) {
  const auto found = states_.find(key);
  if (found != states_.end() && found->second.expired()) states_.erase(found);
}

const Error* SessionTable::ending_of(const SessionKey& key) const {
  const auto found = ended_.find(key);
  return found == ended_.end() ? nullptr : &found->second;
}

Error SessionTable::missing(const SessionKey& key) const {
  if (const Error* ending = ending_of(key)) return *ending;
  return {ErrorCode::unknown_session,
          "the session " + quote(key.id) + " is unknown to this host; open one first"};
}

void SessionTable::check_room(const Client* client, size_t count) const {
  const size_t total = backends->config.sessions.max_open;
  const size_t open = awake_.size();
  const std::string more = count == 1 ? "" : fmt::format("{} more would be too many: ", count);
  if (open + count > total) {
    throw Error(ErrorCode::too_many_sessions,
                fmt::format("{}{} sessions are open, and sessions.max_open is {}; close some, or "
                            "raise it",
                            more, open, total));
  }
  if (!client) return;
  const auto counted = awake_by_client_.find(client->name);
  const size_t own = counted == awake_by_client_.end() ? 0 : counted->second;
  if (own + count > client->max_sessions) {
    throw Error(ErrorCode::too_many_sessions,
                fmt::format("{}the client {} may have {} sessions open; close some, or raise its "
                            "`max_sessions`",
                            more, quote(client->name), client->max_sessions));
  }
  if (own > 0 && !client->is_only_client && open + count + reserved_part(total) > total) {
    throw Error(ErrorCode::too_many_sessions,
                fmt::format("{}{} sessions are open, and the rest of sessions.max_open is kept for "
                            "clients that have none; close some, or raise it",
                            more, open));
  }
}

void SessionTable::note_awake(SessionState& session, const Client* client) {
  if (awake_.contains(session.key)) return;
  check_room(client);
  awake_[session.key] = session.shared_from_this();
  ++awake_by_client_[session.key.client];
  sleepers_.erase(session.key);
}

void SessionTable::uncount(const SessionKey& key) {
  if (awake_.erase(key) > 0 && --awake_by_client_[key.client] == 0)
    awake_by_client_.erase(key.client);
}

void SessionTable::note_asleep(SessionState& session) {
  if (session.ending) return;
  uncount(session.key);
  if (session.is_durable) {
    session.is_here = false;
    return;
  }
  add_sleeper(session.key,
              {session.entry->store, session.entry->folder, session.record.opening,
               session.snapshots, session.opened},
              session.backends->config);
}

void SessionTable::add_sleeper(const SessionKey& key, Sleeper sleeper, const Config& config) {
  sleeper.expires = std::min(sleeper.opened + config.sessions.max_lifetime,
                             Clock::now() + config.sessions.retention);
  if (!is_closing && sleeper.expires < expiry_timer.due()) expiry_timer.set(sleeper.expires);
  sleepers_.insert_or_assign(key, std::move(sleeper));
}

void SessionTable::fail_opening(SessionState& session, const Error& error) {
  if (session.ending) return;
  session.ending = error;
  session.is_here = false;
  session.timer.cancel();
  states_.erase(session.key);
  sleepers_.erase(session.key);
  uncount(session.key);
}

void SessionTable::end(SessionState& session, ErrorCode code, const std::string& how) {
  const Error ending(code, "the session " + quote(session.key.id) + " " + how + "; open a new one");
  fail_opening(session, ending);
  session.forwarders.clear();
  for (OperationState* action : session.queued) action->cancel();
  if (session.sandbox) session.sandbox->link().on_change = nullptr;
  if (ended_.insert_or_assign(session.key, ending).second) ended_order_.push_back(session.key);
  if (ended_order_.size() > kRememberedEndings) {
    ended_.erase(ended_order_.front());
    ended_order_.pop_front();
  }
  runtime.log(LogLevel::debug, "a session {}", how);
}

std::vector<SessionPtr> SessionTable::select(const std::optional<std::string>& client) {
  std::vector<SessionPtr> found;
  for (const auto& [key, session] : awake_) {
    if (!client || key.client == *client) found.push_back(session);
  }
  for (const auto& entry : sleepers_) {
    if (entry.first.client == client) found.push_back(state_of(entry.first));
  }
  return found;
}

void SessionTable::note_opener(const std::shared_ptr<const Client>& client) {
  if (client) rights_.try_emplace(client);
  if (rights_.size() < rights_to_prune_at_) return;
  std::erase_if(rights_, [](const auto& entry) { return entry.first.expired(); });
  rights_to_prune_at_ = (2 * rights_.size()) + 64;
}

void SessionTable::update_client(const std::shared_ptr<const Client>& client) {
  for (auto& [opener, current] : rights_) {
    const std::shared_ptr<const Client> old = opener.lock();
    if (old && old->name == client->name) current = old == client ? nullptr : client;
  }
}

std::shared_ptr<const Client> SessionTable::current_rights(
    const std::shared_ptr<const Client>& client) const {
  const auto found = client ? rights_.find(client) : rights_.end();
  return found != rights_.end() && found->second ? found->second : client;
}

}  // namespace sandhost::detail

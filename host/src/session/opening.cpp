#include "session/opening.hpp"

#include "admission/queueing.hpp"
#include "base/error_text.hpp"
#include "base/random.hpp"
#include "session/closing.hpp"
#include "session/placement.hpp"
#include "session/saving.hpp"
#include "session/snapshots.hpp"
#include "session/upkeep.hpp"
#include "session/waking.hpp"

namespace sandhost::detail {
namespace {

// A session that is not durable can do without the store, and so does not wait long for it.
constexpr Duration kNameCheckTimeout = 1s;

[[noreturn]] void refuse_taken_name(const SessionState& session, const OpenSession& options) {
  const std::string name = quote(session.key.id);
  throw Error(ErrorCode::session_exists,
              !session.is_durable ? "the session " + name + " is already open"
              : options.durable
                  ? "there is already a session " + name + "; roll it back, or choose another name"
                  : "the session " + name + " is durable; set `durable` to attach to it");
}

// Gives an awake session the caller's settings, and returns false if they take another sandbox.
bool apply_in_place(SessionState& session, const OpenSession& options, const Client* client) {
  SessionSettings& kept = session.record.settings;
  SessionSettings wanted = place_session(session.table.backends->config, client, &kept, options);
  if (wanted.backend != kept.backend || wanted.image != kept.image ||
      wanted.limits != kept.limits || wanted.env != kept.env)
    return false;
  kept = std::move(wanted);
  return true;
}

Task<> attach(SessionState& session, const OpenSession& options, RunningAction& action) {
  co_await drop_lost_sandbox(session);
  if (session.sandbox) {
    if (apply_in_place(session, options, action.operation.client.get())) co_return;
    co_await put_to_sleep(session, action.operation);
  }
  co_await wake(session, action, options);
}

Task<> build_session(SessionState& session, const OpenSession& options, RunningAction& action) {
  SessionTable& table = session.table;
  const Client* client = action.operation.client.get();
  table.note_awake(session, client);
  SavedSession source;
  if (!options.snapshot.empty())
    source = co_await find_snapshot(table, session.key.client, options.snapshot);
  session.check_open();

  SessionRecord& record = session.record;
  record.has_folder = source.record.has_folder;
  record.retention = table.backends->config.sessions.retention;
  record.settings = place_session(table.backends->config, client,
                                  source.entry ? &source.record.settings : nullptr, options);
  if (session.is_durable) co_await make_entry(session, source.entry);
  co_await start_sandbox(session, action, options, source.entry ? &source : nullptr);
}

// The actions that were queued behind a failed opening fail with the same error. A cancel is the
// exception, because their callers did not ask for it.
Task<> open_new(SessionState& session, const OpenSession& options, RunningAction& action) {
  session.is_here = true;
  session.is_durable = options.durable;
  session.opened = Clock::now();
  session.record = {.client = session.key.client,
                    .name = session.key.id,
                    .opening = options.opening.empty() ? random_hex(16) : options.opening};
  std::exception_ptr failure;
  std::optional<Error> error;
  try {
    co_await build_session(session, options, action);
    co_return;
  } catch (const std::exception& thrown) {
    failure = std::current_exception();
    const auto* own = dynamic_cast<const Error*>(&thrown);
    error = own && own->status() != Status::cancelled
                ? *own
                : Error(ErrorCode::unavailable,
                        std::string("the session did not open: ") + thrown.what());
  }
  session.table.fail_opening(session, *error);
  co_await remove_from_store(session);
  std::rethrow_exception(failure);
}

// The table forgets an ending once the name has a sandbox again, so only one cell reports it.
void report_replacement(const SessionState& session, Result& result) {
  const Error* ending = session.table.ending_of(session.key);
  if (!ending) return;
  result.state_lost = true;
  result.warnings.push_back("the earlier session " + quote(session.key.id) + " has ended (" +
                            ending->name() + "), so its variables and files are gone");
}

Task<bool> has_durable_namesake(SessionState& session, const OpenSession& options,
                                OperationState& operation) {
  if (options.session.empty()) co_return false;
  const FairSemaphore::Permit lookup = co_await acquire_permit(session.lookup, operation);
  if (options.durable) co_return co_await is_in_store(session, StoreAccess::kTimeout);
  try {
    co_return co_await is_in_store(session, kNameCheckTimeout);
  } catch (const Error&) {
    co_return false;
  }
}

Task<SessionTurn> try_to_open(SessionPtr state, const OpenSession& options, RunningAction& action,
                              IfSessionExists if_exists) {
  SessionTurn turn{std::move(state)};
  SessionState& session = *turn.session;
  const bool may_use = if_exists == IfSessionExists::use;
  const auto check_name = [&] {
    const bool may_attach = options.durable && session.is_durable && options.snapshot.empty();
    if (!may_use && !may_attach) refuse_taken_name(session, options);
  };
  if (session.is_here) check_name();
  // Attaching to the same sandbox need not wait for a cell.
  if (session.is_ready() && !may_use &&
      apply_in_place(session, options, action.operation.client.get()))
    co_return std::move(turn);

  turn.permit = co_await acquire_permit(session.turns, action.operation);
  if (!may_use) co_await wait_for_commands(session, action.operation);
  const FairSemaphore::Permit lock = co_await session.take_lock(action.operation);
  // A cell decides for itself what to do about a session that ended while it waited.
  if (may_use && (session.sandbox || session.ending)) co_return std::move(turn);
  session.check_open();
  bool exists = session.is_here;
  if (!exists)
    exists = session.is_durable = co_await has_durable_namesake(session, options, action.operation);
  if (!exists) {
    if (may_use) report_replacement(session, action.result);
    co_await open_new(session, options, action);
  } else {
    check_name();
    // A cell's settings are only for a session that it makes.
    const OpenSession nothing_given;
    co_await attach(session, may_use ? nothing_given : options, action);
  }
  co_return std::move(turn);
}

}  // namespace

Task<SessionTurn> open_session(SessionTable& table, const OpenSession& options,
                               RunningAction& action, IfSessionExists if_exists) {
  const SessionKey key{action.operation.client_name(),
                       options.session.empty() ? random_hex(32) : options.session};
  // Another host may make or delete a durable session just after the store has been asked.
  for (int tries_left = options.durable && options.snapshot.empty() ? 2 : 0;; --tries_left) {
    try {
      co_return co_await try_to_open(table.state_of(key), options, action, if_exists);
    } catch (const Error& error) {
      const ErrorCode code = error.code();
      const bool has_raced = code == ErrorCode::session_exists ||
                             code == ErrorCode::unknown_session ||
                             code == ErrorCode::session_closed;
      if (tries_left == 0 || !has_raced) throw;
    }
  }
}

}  // namespace sandhost::detail

#include "session/waking.hpp"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include "backend/failover.hpp"
#include "base/error_text.hpp"
#include "runtime/scope_exit.hpp"
#include "session/placement.hpp"
#include "session/saving.hpp"
#include "session/upkeep.hpp"

namespace sandhost::detail {
namespace {

constexpr Duration kClaimInterval = 10ms;

struct LoadedSave {
  std::optional<Manifest> manifest;
  std::string why_stale;
};

std::string describe_stale_save(const Manifest& manifest, const std::string& why) {
  return fmt::format(
      "the session woke from its save of {:%Y-%m-%d %H:%M:%S}.{:03} UTC, and anything later is "
      "lost: {}",
      fmt::gmtime(static_cast<std::time_t>(manifest.saved_ms / 1000)), manifest.saved_ms % 1000,
      why);
}

// A rollback's sandbox takes over the old one's part of the memory budget, which may have no more.
Task<SandboxPtr> make_sandbox(SessionState& session, BackendSet& backends,
                              const SessionSettings& settings, RunningAction& action) {
  co_await action.wait_until_recorded();
  const SandboxNeeds needs{.language = settings.language,
                           .limits = settings.limits,
                           .env = settings.env,
                           .replaces_one_on = session.sandbox ? session.sandbox->backend.name : ""};
  Failover failover(backends, backends.config.backend(settings.backend),
                    settings.image.value_or(""), action.operation, action.result);
  co_return co_await failover.next_sandbox(needs);
}

// The session keeps its own name and settings.
SavedSession as_save_of(const SessionState& session, const SavedSession& snapshot) {
  SavedSession saved{snapshot.entry, session.record};
  saved.record.notes = snapshot.record.notes;
  saved.record.workspace = snapshot.record.workspace;
  saved.record.disk_limit = snapshot.record.disk_limit;
  saved.record.reseeds = snapshot.record.reseeds;
  return saved;
}

Task<> adopt_snapshot(SessionState& session, const SavedSession& saved) {
  // If the commit times out, it may yet replace the layers that the old sandbox's saves build on.
  session.receipt = protocol::SaveReceipt::none;
  co_await make_entry(session);
  auto copy = [entry = session.entry, saved,
               max_size = session.table.backends->config.sessions.max_size] {
    entry->commit_copy(saved.record, *saved.entry, max_size);
  };
  co_await session.table.stores.call(ErrorCode::save_failed, std::move(copy));
  session.record = saved.record;
  session.has_shown_notices = false;
}

void note_what_has_moved(SessionState& session, const SessionSettings& settings,
                         const std::string& workspace) {
  const SessionRecord& record = session.record;
  if (settings.is_routed && settings.backend != record.settings.backend) {
    session.add_notice(
        fmt::format("the session has moved from backend {} to {}, as the config now says",
                    quote(record.settings.backend), quote(settings.backend)));
  }
  if (!record.workspace.empty() && record.workspace != workspace) {
    session.add_notice(fmt::format(
        "the working folder is now {}, so paths that begin with {} no longer lead there",
        quote(workspace), quote(record.workspace)));
  }
}

}  // namespace

Task<> wait_until_awake(SessionState& session, RunningAction& action) {
  session.check_open();
  if (session.is_ready()) co_return;
  const FairSemaphore::Permit lock = co_await session.take_lock(action.operation);
  session.check_open();
  co_await drop_lost_sandbox(session);
  const OpenSession nothing_given;
  if (!session.sandbox) co_await wake(session, action, nothing_given);
}

Task<> wake(SessionState& session, RunningAction& action, const OpenSession& given,
            const SavedSession* snapshot) {
  const bool exists = co_await load_session(session, action.operation);
  if (!exists) throw session.table.missing(session.key);
  std::exception_ptr failure;
  try {
    co_await start_sandbox(session, action, given, snapshot);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (!failure) co_return;
  co_await unload_session(session);
  std::rethrow_exception(failure);
}

Task<bool> is_in_store(SessionState& session, Duration timeout) {
  SessionTable& table = session.table;
  auto look = [store = table.stores.store_of(table.backends->config), key = session.key] {
    return store->exists() && age_of(store->durable_folder(key.client, key.id)).has_value();
  };
  co_return co_await table.stores.call(ErrorCode::unavailable, std::move(look), timeout);
}

Task<bool> claim_durable(SessionState& session, OperationState& operation) {
  SessionTable& table = session.table;
  const BackendSetPtr backends = table.backends;
  const std::shared_ptr<Store> store = table.stores.store_of(backends->config);
  auto entry = std::make_shared<StoreEntry>(
      store, store->durable_folder(session.key.client, session.key.id));
  const auto deadline = Clock::now() + backends->config.sessions.handover_timeout;
  for (;;) {
    auto try_claim = [entry, retention = backends->config.sessions.retention] {
      const StoreEntry::Claim claim = entry->try_claim();
      if (claim != StoreEntry::Claim::taken || !entry->has_expired(retention)) return claim;
      entry->remove();
      return StoreEntry::Claim::absent;
    };
    const StoreEntry::Claim claim =
        co_await table.stores.call(ErrorCode::unavailable, std::move(try_claim));
    if (claim == StoreEntry::Claim::absent) co_return false;
    if (claim == StoreEntry::Claim::taken) break;
    operation.check_cancelled();
    if (Clock::now() >= deadline) {
      throw Error(ErrorCode::session_busy,
                  fmt::format("another host has the session {}, and did not let go within "
                              "queue.timeout, {}; it is busy there, or cannot be saved",
                              quote(session.key.id),
                              describe_duration(backends->config.sessions.handover_timeout)));
    }
    co_await operation.waker->sleep_until(Clock::now() + kClaimInterval);
  }
  session.entry = std::move(entry);
  session.is_here = session.is_durable = true;
  session.opened = Clock::now();
  table.stores.keep_sweeping(backends->config);
  co_return true;
}

Task<bool> load_session(SessionState& session, OperationState& operation) {
  if (!session.is_here && !session.table.wakes_durable) {
    const bool is_stored = co_await is_in_store(session, StoreAccess::kTimeout);
    if (!is_stored) co_return false;
    throw Error(ErrorCode::draining,
                "this host is stopping, and wakes no durable session; try another, or try later");
  }
  if (!session.is_here) {
    const bool is_claimed = co_await claim_durable(session, operation);
    if (!is_claimed) co_return false;
  }
  std::optional<Error> failure;
  try {
    auto load = [entry = session.entry] { return LoadedSave{entry->load(), entry->why_stale()}; };
    LoadedSave loaded = co_await session.table.stores.call(ErrorCode::unavailable, std::move(load));
    if (!loaded.manifest) throw damaged_save(session.entry->folder, "has been removed");
    const SessionRecord& record = loaded.manifest->session;
    if (record.client != session.key.client || record.name != session.key.id)
      throw damaged_save(session.entry->folder, "holds another session");
    session.record = record;
    session.has_shown_notices = false;
    session.is_save_stale = !loaded.why_stale.empty();
    Strings& notes = session.record.notes;
    if (session.is_save_stale)
      notes.insert(notes.begin(), describe_stale_save(*loaded.manifest, loaded.why_stale));
  } catch (const Error& error) {
    failure = error;
  }
  session.check_open();
  if (!failure) co_return true;
  co_await unload_session(session);
  throw Error(failure->code(), fmt::format("the session {} cannot be opened: {}",
                                           quote(session.key.id), failure->what()));
}

Task<> start_sandbox(SessionState& session, RunningAction& action, const OpenSession& given,
                     const SavedSession* snapshot) {
  SessionTable& table = session.table;
  OperationState& operation = action.operation;
  session.check_open();
  action.result.durable = session.is_durable;
  const BackendSetPtr backends = table.backends;
  const SessionSettings settings =
      place_session(backends->config, operation.client.get(), &session.record.settings, given);
  table.note_awake(session, operation.client.get());
  table.note_opener(operation.client);

  // The group may be destroyed only on the loop, so the operation does not keep it past this call.
  operation.cleanup = std::make_shared<WaitGroup>(table.runtime.loop);
  const WaitGroup::Member starting = operation.join_cleanup();
  session.opener = &operation;
  const ScopeExit done([&] {
    operation.cleanup = nullptr;
    session.opener = nullptr;
  });
  SandboxPtr sandbox;
  Strings warnings;
  try {
    sandbox = co_await make_sandbox(session, *backends, settings, action);
    const SavedSession saved =
        snapshot ? as_save_of(session, *snapshot)
                 : SavedSession{session.entry, session.record, session.is_save_stale};
    if (saved.entry) warnings = co_await restore_into(*sandbox, saved, table, operation);
    // Nothing has changed up to here, and from here on the work is not cancelled.
    operation.check_cancelled();
    session.check_open();
    if (snapshot) co_await adopt_snapshot(session, saved);
    if (session.is_durable && !session.sandbox) {
      auto mark = [entry = session.entry] { entry->mark_awake(); };
      co_await table.stores.call(ErrorCode::unavailable, std::move(mark));
    }
  } catch (const Error&) {
    // If the session's end cancelled this, the caller is told of the end and not of the cancel.
    session.check_open();
    throw;
  }
  session.check_open();

  if (session.sandbox) {
    const std::shared_ptr<RunningSandbox> old =
        dismiss_sandbox(session, "its session was rolled back");
    if (old->backend.name == sandbox->backend.name)
      sandbox->memory_permit = std::move(old->memory_permit);
  }
  for (std::string& warning : warnings) session.add_notice(std::move(warning));
  note_what_has_moved(session, settings, sandbox->link().workspace());
  SessionRecord& record = session.record;
  record.settings = settings;
  record.last_backend = sandbox->backend.name;
  record.disk_limit = sandbox->limits.disk;
  record.workspace = sandbox->link().workspace();
  record.retention = backends->config.sessions.retention;
  record.reseeds = false;
  session.receipt = protocol::SaveReceipt::stored;
  session.backends = backends;
  session.sandbox = std::move(sandbox);
  table.forget_ending(session.key);
  begin_upkeep(session);
  table.runtime.log(LogLevel::debug, "a session started on backend {}; {} are awake",
                    record.last_backend, table.awake().size());
}

Task<> unload_session(SessionState& session) {
  session.table.note_asleep(session);
  if (!session.is_durable || !session.entry) co_return;
  auto release = [entry = std::move(session.entry)] { entry->release(); };
  try {
    co_await session.table.stores.call(ErrorCode::unavailable, std::move(release));
  } catch (const Error& error) {
    session.table.runtime.log(LogLevel::error, "cannot let go of a session: {}", error.what());
  }
}

std::shared_ptr<RunningSandbox> dismiss_sandbox(SessionState& session, const std::string& why) {
  session.timer.cancel();
  session.forwarders.clear();
  std::shared_ptr<RunningSandbox> sandbox = std::move(session.sandbox);
  GuestLink& link = sandbox->link();
  link.on_change = nullptr;
  if (link.is_open()) sandbox->dismissal = Error(ErrorCode::cancelled, why);
  link.close(why);
  return sandbox;
}

}  // namespace sandhost::detail

#include "session/snapshots.hpp"

#include <functional>

#include "admission/queueing.hpp"
#include "base/error_text.hpp"
#include "base/random.hpp"
#include "runtime/scope_exit.hpp"
#include "session/saving.hpp"
#include "session/upkeep.hpp"
#include "session/waking.hpp"
#include "store/catalogue.hpp"

namespace sandhost::detail {
namespace {

Error unknown_snapshot(const std::string& id) {
  return {ErrorCode::unknown_snapshot,
          "there is no snapshot " + quote(id) +
              "; one that is not durable ends with its session or its host"};
}

// Calls `use` with the lock held, once the session's entry has all that its earlier cells did. A
// session that is asleep is not woken.
Task<> with_current_save(SessionState& session, OperationState& operation,
                         std::function<Task<>(SessionRecord)> use) {
  FairSemaphore::Permit turn = co_await acquire_permit(session.turns, operation);
  const FairSemaphore::Permit lock = co_await session.take_lock(operation);
  session.check_open();
  co_await drop_lost_sandbox(session);
  if (session.sandbox) {
    session.check_access(operation.client.get());
    const SessionActivity activity(session, operation, SessionActivity::Kind::busy);
    SaveOutcome outcome = co_await save_now(session, operation, &turn);
    outcome.require_whole();
    co_return co_await use(std::move(outcome.record));
  }
  const bool exists = co_await load_session(session, operation);
  if (!exists) throw session.table.missing(session.key);
  std::exception_ptr failure;
  try {
    co_await use(session.record);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  co_await unload_session(session);
  if (failure) std::rethrow_exception(failure);
}

// Makes all of the copies or none.
Task<> store_copies(SessionState& session, std::vector<SavedSession> copies,
                    OperationState& operation) {
  const FairSemaphore::Permit room = co_await acquire_permit(session.table.transfers, operation);
  auto create = [source = session.entry, copies = std::move(copies),
                 max_size = session.table.backends->config.sessions.max_size] {
    try {
      for (const SavedSession& copy : copies)
        copy.entry->create(copy.record, source.get(), max_size);
    } catch (const std::exception&) {
      for (const SavedSession& copy : copies) copy.entry->remove();
      throw;
    }
  };
  co_await session.table.stores.call(ErrorCode::save_failed, std::move(create));
}

Task<> store_snapshot(SessionState& session, TakeSnapshot options, SessionRecord record,
                      RunningAction& action) {
  Result& result = action.result;
  const std::shared_ptr<Store> store = session.entry->store;
  const bool is_durable = options.durable || session.is_durable;
  const std::string id = store->new_snapshot_id(is_durable);
  result.warnings = record.notes;
  std::vector<SavedSession> copies;
  copies.push_back(
      {std::make_shared<StoreEntry>(store, store->snapshot_folder(record.client, id)), record});
  co_await store_copies(session, std::move(copies), action.operation);
  if (!is_durable && !options.outlives_session) session.snapshots.push_back(id);
  result.snapshot = id;
  result.durable = is_durable;
}

Task<> store_forks(SessionState& session, uint32_t count, SessionRecord record,
                   RunningAction& action) {
  Result& result = action.result;
  const std::shared_ptr<Store> store = session.entry->store;
  result.warnings = record.notes;
  record.has_folder = false;
  record.reseeds = true;
  std::vector<SavedSession> children;
  for (uint32_t i = 0; i < count; ++i) {
    record.name = random_hex(32);
    record.opening = random_hex(16);
    children.push_back(
        {std::make_shared<StoreEntry>(store, store->new_sleeper_folder(record.client)), record});
  }
  co_await store_copies(session, children, action.operation);
  const Config& config = session.table.backends->config;
  for (const SavedSession& child : children) {
    session.table.add_sleeper({record.client, child.record.name},
                              {store, child.entry->folder, child.record.opening, {}, Clock::now()},
                              config);
    result.sessions.emplace_back(describe_session(child.record)).asleep = true;
  }
}

}  // namespace

Task<SavedSession> find_snapshot(SessionTable& table, std::string client, std::string id) {
  const Config& config = table.backends->config;
  auto find = [store = table.stores.store_of(config), client = std::move(client),
               id = std::move(id), retention = config.sessions.retention] {
    const std::string folder = store->snapshot_folder(client, id);
    const std::string host = host_of_entry(folder);
    if (folder.empty() || !store->exists() || (!host.empty() && !store->is_host_alive(host)))
      throw unknown_snapshot(id);
    auto entry = std::make_shared<StoreEntry>(store, folder);
    std::optional<Manifest> manifest = entry->load();
    if (!manifest || manifest->session.client != client || entry->has_expired(retention))
      throw unknown_snapshot(id);
    entry->renew();
    return SavedSession{std::move(entry), std::move(manifest->session)};
  };
  return table.stores.call(ErrorCode::unavailable, std::move(find));
}

Task<> take_snapshot(SessionState& session, const TakeSnapshot& options, RunningAction& action) {
  return with_current_save(session, action.operation, [&](SessionRecord record) {
    return store_snapshot(session, options, std::move(record), action);
  });
}

Task<> fork_session(SessionState& session, uint32_t count, RunningAction& action) {
  session.table.check_room(action.operation.client.get(), count);
  return with_current_save(session, action.operation,
                           [&session, count, &action](SessionRecord record) {
                             return store_forks(session, count, std::move(record), action);
                           });
}

// The old sandbox goes only once the snapshot has been restored in the new one.
Task<> roll_back(SessionState& session, const std::string& snapshot, RunningAction& action) {
  OperationState& operation = action.operation;
  const FairSemaphore::Permit turn = co_await acquire_permit(session.turns, operation);
  const FairSemaphore::Permit lock = co_await session.take_lock(operation);
  session.check_open();
  session.is_changing = true;
  const ScopeExit done([&] { session.is_changing = false; });
  const SavedSession source = co_await find_snapshot(session.table, session.key.client, snapshot);
  const OpenSession nothing_given;
  if (session.sandbox) co_return co_await start_sandbox(session, action, nothing_given, &source);
  co_await wake(session, action, nothing_given, &source);
}

Task<> delete_snapshot(SessionTable& table, std::string client, std::string id) {
  auto remove = [store = table.stores.store_of(table.backends->config), client = std::move(client),
                 id = std::move(id)] {
    const std::string folder = store->snapshot_folder(client, id);
    if (folder.empty() || !store->exists() || !store->remove(folder)) throw unknown_snapshot(id);
  };
  return table.stores.call(ErrorCode::unavailable, std::move(remove));
}

}  // namespace sandhost::detail

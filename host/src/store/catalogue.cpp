#include "store/catalogue.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "store/store_entry.hpp"
#include "tree/paths.hpp"

namespace sandhost::detail {
namespace {

Strings entry_folders(const Store& store, const std::optional<std::string>& client) {
  const Strings clients = client ? Strings{tree::last_name(store.client_folder(*client))}
                                 : names_in(store.path + "/clients");
  Strings folders;
  for (const std::string& name : clients) {
    const std::string parent = store.path + "/clients/" + name;
    // Other files, such as those of a desktop or a backup tool, are left alone.
    for (const std::string& entry : name.starts_with('.') ? Strings() : names_in(parent)) {
      if (std::ranges::any_of(
              std::array{kDurablePrefix, kSleeperPrefix, kSnapshotPrefix, kScratchPrefix},
              [&](std::string_view prefix) { return entry.starts_with(prefix); }))
        folders.push_back(tree::child_path(parent, entry));
    }
  }
  return folders;
}

// A sleeper's own host decides when it ends. Returns whether the entry was due.
bool remove_if_expired(const std::shared_ptr<Store>& store, const std::string& folder,
                       Duration retention, bool dry_run) {
  const bool is_session = has_kind(folder, kDurablePrefix);
  StoreEntry entry(store, folder);
  if ((!is_session && !has_kind(folder, kSnapshotPrefix)) || !entry.has_expired(retention))
    return false;
  if (is_session &&
      (has_owner(folder + kLockFile) || entry.try_claim() != StoreEntry::Claim::taken ||
       !entry.has_expired(retention)))
    return false;
  return dry_run || entry.remove();
}

std::optional<SessionInfo> describe_entry(const std::shared_ptr<Store>& store,
                                          const std::string& folder) {
  SessionInfo info;
  try {
    const std::optional<Manifest> manifest = StoreEntry(store, folder).load();
    if (!manifest) return std::nullopt;
    info = describe_session(manifest->session);
    info.saved = manifest->saved_ms / 1000;
    info.size = manifest->bytes();
  } catch (const std::runtime_error& error) {
    info.problem = error.what();
  }
  info.durable = host_of_entry(folder).empty();
  info.asleep = !has_owner(folder + kLockFile);
  if (has_kind(folder, kSnapshotPrefix))
    info.name = tree::last_name(folder).substr(kSnapshotPrefix.size());
  return info;
}

}  // namespace

SessionInfo describe_session(const SessionRecord& session) {
  return {.name = session.name,
          .client = session.client,
          .backend = session.last_backend.empty() ? session.settings.backend : session.last_backend,
          .language = session.settings.language,
          .labels = session.settings.labels,
          .workspace = session.workspace,
          .opening = session.opening};
}

std::vector<SessionInfo> list_store(const std::shared_ptr<Store>& store,
                                    const std::optional<std::string>& client, bool snapshots,
                                    Duration retention) {
  std::vector<SessionInfo> found;
  if (!store->exists()) return found;
  for (const std::string& folder : entry_folders(*store, client)) {
    const std::string host = host_of_entry(folder);
    const bool is_wanted =
        snapshots
            ? has_kind(folder, kSnapshotPrefix) && (host.empty() || store->is_host_alive(host))
            : has_kind(folder, kDurablePrefix) ||
                  (has_kind(folder, kSleeperPrefix) && host == store->host_id);
    if (!is_wanted || remove_if_expired(store, folder, retention, false)) continue;
    if (std::optional<SessionInfo> info = describe_entry(store, folder))
      found.push_back(std::move(*info));
  }
  return found;
}

Strings sweep_store(const std::shared_ptr<Store>& store, const SweepOptions& options) {
  if (!store->exists()) return {};
  const auto is_dead = [&](const std::string& host) { return !store->is_host_alive(host); };
  const Strings hosts = names_in(store->path + "/hosts");
  // The mtime of the format's file is the time of the last sweep.
  const std::string stamp = store->path + "/format";
  if (age_of(stamp) < options.unless_within && std::ranges::none_of(hosts, is_dead)) return {};

  Strings removed;
  for (const std::string& folder : entry_folders(*store, std::nullopt)) {
    if (options.is_cancelled && options.is_cancelled()) return removed;
    const std::string host = host_of_entry(folder);
    const bool is_due = !host.empty() && is_dead(host)
                            ? options.dry_run || store->remove(folder)
                            : remove_if_expired(store, folder, options.retention, options.dry_run);
    if (is_due) removed.push_back(folder);
  }
  if (options.dry_run) return removed;
  for (const std::string& host : hosts) {
    // The lock is held for the removal, so that a host which is only starting notices it.
    const std::string path = store->path + "/hosts/" + host;
    LockFile file(path);
    if (file.try_lock(LockFile::Lock::owner)) ::unlink(path.c_str());
  }
  touch(stamp);
  return removed;
}

void leave_store(Store& store) {
  if (!store.has_signed_on()) return;
  for (const std::string& folder : entry_folders(store, std::nullopt)) {
    if (host_of_entry(folder) == store.host_id) store.remove(folder);
  }
  store.sign_off();
}

}  // namespace sandhost::detail

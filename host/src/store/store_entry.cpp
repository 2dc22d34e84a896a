#include "store/store_entry.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/error_text.hpp"
#include "posix/error.hpp"
#include "protocol/saved_areas.hpp"
#include "runtime/scope_exit.hpp"
#include "tree/paths.hpp"

namespace sandhost::detail {
namespace {

using Lock = LockFile::Lock;

// A long save has its client's usage checked each time that it has written this much.
constexpr uint64_t kUsageCheckBytes = uint64_t{16} << 20;

[[noreturn]] void refuse_as_too_large(uint64_t max_size) {
  throw Error(ErrorCode::save_failed,
              fmt::format("the client's saves would take more than sessions.max_size, {}; delete "
                          "some sessions or snapshots, or raise it",
                          describe_size(max_size)));
}

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

}  // namespace

Manifest StoreEntry::last_save() {
  const std::scoped_lock lock(mutex_);
  return manifest_;
}

void StoreEntry::set_lock(std::unique_ptr<LockFile> lock) {
  const std::scoped_lock guard(lock_mutex_);
  lock_ = std::move(lock);
  is_claimed_ = false;
}

// The entry is built under another name, so that a folder without a manifest is a damaged one.
bool StoreEntry::create(const SessionRecord& session, StoreEntry* source, uint64_t max_size) {
  Manifest manifest = source ? source->last_save() : Manifest();
  std::erase_if(manifest.layers,
                [](const Layer& each) { return each.area == protocol::kUnsentArea; });
  manifest.session = session;
  manifest.saved_ms = milliseconds_since_1970();

  const std::scoped_lock guard(mutex_);
  store->prepare();
  const std::string scratch = store->scratch_folder(folder);
  make_private_folders(scratch);
  const ScopeExit clean_up([&] {
    std::error_code ignored;
    std::filesystem::remove_all(scratch, ignored);
  });
  DraftSave draft(scratch, {});
  if (source) draft.link(source->folder, manifest.layers);
  draft.finish(flush());
  const std::string text = encode_manifest(manifest);
  replace_file(scratch + kManifestFile, text, flush());
  if (!Store::add_usage(folder, kDiskBlockBytes + text.size(), max_size))
    refuse_as_too_large(max_size);
  std::unique_ptr<LockFile> lock;
  if (has_kind(folder, kDurablePrefix)) {
    lock = std::make_unique<LockFile>(scratch + kLockFile);
    lock->wait_for(Lock::owner);
  }
  if (flush() == Flush::yes) flush_to_disk(scratch);
  if (::rename(scratch.c_str(), folder.c_str()) < 0) {
    if (errno == ENOTEMPTY || errno == EEXIST) return false;
    fail(folder);
  }
  draft.keep();
  manifest_ = std::move(manifest);
  set_lock(std::move(lock));
  is_claimed_ = true;
  const std::string client_folder = tree::parent_path(folder);
  for (const std::string& path : {client_folder, tree::parent_path(client_folder), store->path}) {
    if (flush() == Flush::yes) flush_to_disk(path);
  }
  return true;
}

std::optional<Manifest> StoreEntry::load() {
  const std::scoped_lock guard(mutex_);
  const std::string path = folder + kManifestFile;
  const std::optional<std::string> text = read_if_present(path);
  if (!text && !status_of(folder)) return std::nullopt;
  if (!text) throw damaged_save(path, "is missing");
  manifest_ = decode_manifest(*text, path);
  if (is_claimed_) remove_strays();
  return manifest_;
}

// A host that was killed during a save leaves files that no manifest names.
void StoreEntry::remove_strays() {
  for (const std::string& name : names_in(folder)) {
    const bool is_ours = name.ends_with(".layer") || name.starts_with("manifest-");
    if (is_ours && std::ranges::count(manifest_.layers, name, &Layer::file) == 0)
      ::unlink(tree::child_path(folder, name).c_str());
  }
}

void StoreEntry::renew() {
  touch(folder + kManifestFile);
}

bool StoreEntry::has_expired(Duration retention) {
  const auto age = age_of(folder + kManifestFile).value_or(age_of(folder).value_or(Duration()));
  if (age <= retention) return false;
  try {
    const std::optional<Manifest> manifest = load();
    return manifest && age > manifest->session.retention;
  } catch (const Error&) {
    // A save that cannot be read is kept, because a later release or a repair may open it.
    return false;
  }
}

bool StoreEntry::remove() {
  const std::scoped_lock guard(mutex_);
  draft_.reset();
  const bool existed = store->remove(folder);
  set_lock(nullptr);
  return existed;
}

StoreEntry::Claim StoreEntry::try_claim() {
  const std::scoped_lock guard(mutex_);
  const std::string path = folder + kLockFile;
  // The session may have been deleted, and made again, since the last try.
  if (lock_ && !lock_->is_at(path)) set_lock(nullptr);
  try {
    if (!lock_ && store->exists()) set_lock(std::make_unique<LockFile>(path));
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
  }
  if (!lock_) return Claim::absent;
  if (!lock_->try_lock(Lock::queue) || !lock_->try_lock(Lock::owner)) return Claim::busy;
  lock_->unlock(Lock::queue);
  if (!lock_->is_at(path)) return try_claim();
  is_claimed_ = true;
  return Claim::taken;
}

bool StoreEntry::is_wanted() {
  const std::scoped_lock guard(lock_mutex_);
  return lock_ && lock_->is_held_elsewhere(Lock::queue);
}

std::string StoreEntry::why_stale() {
  const std::scoped_lock guard(mutex_);
  const std::string why = lock_ ? lock_->read() : "";
  return why.starts_with('\0') ? "its host or its sandbox ended without saving it" : why;
}

// The mark is a hole, so that a session can wake on a full disk.
void StoreEntry::mark_awake() {
  const std::scoped_lock guard(mutex_);
  if (!lock_) return;
  lock_->resize(0);
  lock_->resize(1);
  lock_->flush();
}

void StoreEntry::set_stale(std::string_view why) {
  const std::scoped_lock guard(mutex_);
  if (!lock_) return;
  lock_->write(why.substr(0, 1000));
  if (!why.empty()) lock_->flush();
}

void StoreEntry::release() {
  const std::scoped_lock guard(mutex_);
  if (is_claimed_) renew();
  set_lock(nullptr);
}

// A folder that is made here has no manifest, and so counts as damaged until a save is committed.
void StoreEntry::make_again() {
  store->prepare();
  make_private_folders(folder);
  if (!has_kind(folder, kDurablePrefix)) return;
  const std::optional<std::string> found = read_if_present(folder + kManifestFile);
  auto lock = std::make_unique<LockFile>(folder + kLockFile);
  if ((found && found != encode_manifest(manifest_)) || !lock->try_lock(Lock::owner))
    throw Error(ErrorCode::save_failed,
                "its lock was removed from the store, and another host has taken it");
  set_lock(std::move(lock));
  is_claimed_ = true;
  mark_awake();
}

bool StoreEntry::begin_save() {
  const std::scoped_lock guard(mutex_);
  draft_.reset();
  const bool has_base = std::ranges::all_of(manifest_.layers, [&](const Layer& layer) {
    const auto status = status_of(folder + "/" + layer.file);
    return status && static_cast<uint64_t>(status->st_size) == layer.bytes;
  });
  // A session that is awake outlasts the removal of the store, as by a cleaner of old files.
  const bool is_there = lock_ ? lock_->is_at(folder + kLockFile) : status_of(folder).has_value();
  if (!is_there) make_again();
  draft_.emplace(folder, has_base ? manifest_.layers : std::vector<Layer>());
  return has_base;
}

// The last save is not counted yet, because this one may replace all of it.
void StoreEntry::add_to_save(std::string_view output, uint64_t max_size) {
  const std::scoped_lock guard(mutex_);
  DraftSave& draft = draft_.value();  // NOLINT(bugprone-unchecked-optional-access)
  draft.add(output);
  unrecorded_bytes_ += draft.take_written_bytes();
  if (unrecorded_bytes_ < std::min(kUsageCheckBytes, max_size)) return;
  if (!Store::add_usage(folder, std::exchange(unrecorded_bytes_, 0), max_size + manifest_.bytes()))
    refuse_as_too_large(max_size);
}

void StoreEntry::commit_save(const SessionRecord& session, uint64_t max_size) {
  const std::scoped_lock guard(mutex_);
  const ScopeExit done([this] { draft_.reset(); });
  commit(session, max_size);
}

void StoreEntry::commit_copy(const SessionRecord& session, StoreEntry& source, uint64_t max_size) {
  const std::vector<Layer> layers = source.last_save().layers;
  const std::scoped_lock guard(mutex_);
  const ScopeExit done([this] { draft_.reset(); });
  begin_save();
  draft_->link(source.folder, layers);  // NOLINT(bugprone-unchecked-optional-access)
  commit(session, max_size);
}

// The rename of the manifest is the moment at which the save takes the last one's place.
void StoreEntry::commit(const SessionRecord& session, uint64_t max_size) {
  DraftSave& draft = draft_.value();  // NOLINT(bugprone-unchecked-optional-access)
  Manifest next{session, milliseconds_since_1970(), draft.finish(flush())};
  const std::string last_text = encode_manifest(manifest_);
  if (next.session == manifest_.session && next.layers == manifest_.layers &&
      read_if_present(folder + kManifestFile) == last_text)
    return renew();

  Strings dropped;
  uint64_t freed = draft.spare_bytes();
  for (const Layer& layer : manifest_.layers) {
    if (std::ranges::count(next.layers, layer) > 0) continue;
    const auto status = status_of(dropped.emplace_back(folder + "/" + layer.file));
    if (status && status->st_nlink == 1) freed += layer.bytes;
  }
  const std::string text = encode_manifest(next);
  const uint64_t growth = text.size() - std::min(text.size(), last_text.size());
  const uint64_t written =
      std::exchange(unrecorded_bytes_, 0) + draft.take_written_bytes() + growth;
  if (written > 0 && !Store::add_usage(folder, written, max_size + freed)) {
    // Older layers may hold files that have since been changed or deleted.
    if (draft.plan_full_merge()) return commit(session, max_size);
    refuse_as_too_large(max_size);
  }

  if (flush() == Flush::yes) flush_to_disk(folder);
  replace_file(folder + kManifestFile, text, flush());
  draft.keep();
  manifest_ = std::move(next);
  if (flush() == Flush::yes) flush_to_disk(folder);
  for (const std::string& path : dropped) ::unlink(path.c_str());
}

void StoreEntry::abandon_save() {
  const std::scoped_lock guard(mutex_);
  draft_.reset();
}

}  // namespace sandhost::detail

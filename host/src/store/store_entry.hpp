// One session or snapshot in the store: a folder with a manifest, and the layers that it names.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "store/draft_save.hpp"
#include "store/store.hpp"

namespace sandhost::detail {

class StoreEntry;
using EntryPtr = std::shared_ptr<StoreEntry>;

// Any thread may call the methods, which take turns. They block, and throw Error and
// std::system_error. Wherever there is a `max_size`, it is the most that the client may store.
class StoreEntry {
 public:
  // Touches no file.
  StoreEntry(std::shared_ptr<Store> in, std::string path)
      : store(std::move(in)), folder(std::move(path)) {}

  // Makes the entry, with the layers of `source` if that is given. A copy has no changes to send to
  // a caller's folder. A durable session is claimed. Returns false if the entry exists.
  bool create(const SessionRecord& session, StoreEntry* source, uint64_t max_size);
  // Reads the manifest. Returns nothing if there is no such entry.
  std::optional<Manifest> load();
  // Returns the manifest that was last read or written.
  Manifest last_save();
  // Records that the entry has been used, which starts its retention again.
  void renew();
  // Returns whether the entry has been unused for both its own retention and `retention`.
  bool has_expired(Duration retention);
  // Returns whether there was an entry. A durable session must have been claimed.
  bool remove();

  // ---- A durable session is awake only in the host that has claimed it. ----

  enum class Claim : uint8_t { taken, busy, absent };
  // After `busy`, the entry holds its place in the queue until it is released or destroyed.
  Claim try_claim();
  // Returns whether another host is waiting for the claim. It does not wait for other calls.
  bool is_wanted();
  // Returns why the last save may lack the session's latest changes, or an empty string.
  std::string why_stale();
  // From mark_awake() on, the save counts as stale until set_stale() gives another reason or none.
  void mark_awake();
  void set_stale(std::string_view why);
  void release();

  // ---- A save is begun, given the guest's output, and committed or abandoned. ----

  // Returns whether the last save is there to build on.
  bool begin_save();
  void add_to_save(std::string_view output, uint64_t max_size);
  void commit_save(const SessionRecord& session, uint64_t max_size);
  void abandon_save();
  // Commits a save that has the layers of `source`.
  void commit_copy(const SessionRecord& session, StoreEntry& source, uint64_t max_size);

  const std::shared_ptr<Store> store;
  const std::string folder;

 private:
  Flush flush() const { return host_of_entry(folder).empty() ? Flush::yes : Flush::no; }
  void set_lock(std::unique_ptr<LockFile> lock);
  void remove_strays();
  void make_again();
  void commit(const SessionRecord& session, uint64_t max_size);

  std::recursive_mutex mutex_;
  Manifest manifest_;
  std::optional<DraftSave> draft_;
  uint64_t unrecorded_bytes_ = 0;
  // The second mutex lets is_wanted() read `lock_` during a long call.
  std::mutex lock_mutex_;
  std::unique_ptr<LockFile> lock_;
  bool is_claimed_ = false;
};

}  // namespace sandhost::detail

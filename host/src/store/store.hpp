// The folder in which sessions are saved. docs/session-store.md describes its layout.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "store/lock_file.hpp"
#include "store/manifest.hpp"

namespace sandhost::detail {

// Each entry's folder counts for this much of its client's usage.
inline constexpr uint64_t kDiskBlockBytes = 4096;

// The files that every entry's folder, or a durable session's, has.
inline constexpr const char* kManifestFile = "/manifest";
inline constexpr const char* kLockFile = "/lock";

// The name of an entry's folder begins with its kind. If the entry goes with one host, the name
// ends with a dot and that host's id.
inline constexpr std::string_view kDurablePrefix = "session-";
inline constexpr std::string_view kSleeperPrefix = "sleeper-";
inline constexpr std::string_view kSnapshotPrefix = "snapshot-";
inline constexpr std::string_view kScratchPrefix = "scratch-";

// One host's view of a store. Any thread may call the methods. Those that use files block, and
// throw Error or std::system_error.
class Store {
 public:
  // Touches no file. An empty `path` stands for a store that cannot be made.
  explicit Store(std::string root);

  // Returns whether the store has been made. Throws Error if it has, and cannot be used.
  bool exists() const;
  // Makes the store if need be, and records in it that this host is alive.
  void prepare();
  bool is_host_alive(const std::string& host) const;
  // Says that this host has ended, once its entries have been removed.
  void sign_off();
  bool has_signed_on();

  // These return the path of a folder, and touch no file. A client's folder holds its entries.
  std::string client_folder(const std::string& client) const;
  std::string durable_folder(const std::string& client, const std::string& name) const;
  std::string new_sleeper_folder(const std::string& client) const;
  // Returns an empty path if no snapshot can have this id.
  std::string snapshot_folder(const std::string& client, const std::string& id) const;
  std::string new_snapshot_id(bool is_durable) const;
  // Returns a path beside `folder`, for an entry that is being made or removed.
  std::string scratch_folder(const std::string& folder) const;

  // Removes an entry, so that a crash leaves all of it or none. Returns whether there was one.
  bool remove(const std::string& folder);

  // Records that `bytes` have been written in the entry at `folder`, and returns whether its client
  // then has no more than `limit` in the store.
  static bool add_usage(const std::string& folder, uint64_t bytes, uint64_t limit);

  const std::string path;
  const std::string host_id;

 private:
  std::mutex mutex_;
  std::optional<LockFile> host_lock_;
};

// Returns whether an entry is of the kind that one of the prefixes above stands for.
bool has_kind(const std::string& folder, std::string_view prefix);
// Returns the id of the host that an entry goes with, or an empty string if the entry is durable.
std::string host_of_entry(const std::string& folder);

}  // namespace sandhost::detail

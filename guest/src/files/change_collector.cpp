#include "files/change_collector.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <functional>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "base/io.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr off_t kLargestHashedFile = off_t{1} << 20;

int64_t nanoseconds(const timespec& time) {
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

// Reads the clock that file timestamps come from, which advances only every few milliseconds.
int64_t file_clock() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return nanoseconds(now);
}

Fd open_entry(const WalkEntry& entry) {
  return Fd(
      ::openat(entry.folder, entry.name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

size_t hash_content(const WalkEntry& entry) {
  size_t hash = 0;
  Fd file = open_entry(entry);
  for (off_t seen = 0; seen <= kLargestHashedFile;) {
    const std::string_view piece = read_some(file);
    if (piece.empty()) break;
    hash = (hash * 31) + std::hash<std::string_view>()(piece);
    seen += static_cast<off_t>(piece.size());
  }
  return hash;
}

// Returns the next entry that is not in a bytecode cache. Those caches are a by-product of
// `import`, and the caller does not want them.
const WalkEntry* next_candidate(TreeWalker& walker) {
  const WalkEntry* entry = walker.next();
  for (; entry && entry->name == "__pycache__"; entry = walker.next()) walker.skip_contents();
  return entry;
}

}  // namespace

void ChangeCollector::take_snapshot() {
  stamps_.clear();
  const int64_t now = file_clock();
  bool wait_for_tick = false;
  TreeWalker walker(workspace_->root());
  while (const WalkEntry* entry = next_candidate(walker)) {
    FileStamp stamp{
        entry->status.st_ino, entry->status.st_size, nanoseconds(entry->status.st_ctim), {}};
    if (S_ISREG(entry->status.st_mode) && stamp.changed_ns >= now) {
      if (stamp.size <= kLargestHashedFile) {
        stamp.content_hash = hash_content(*entry);
      } else {
        wait_for_tick = true;
      }
    }
    stamps_.emplace(entry->path, stamp);
  }
  // A file that is too large to hash can show a later change only by getting a later timestamp.
  while (wait_for_tick && file_clock() == now) ::usleep(500);
}

bool ChangeCollector::differs(const WalkEntry& entry) const {
  const auto found = stamps_.find(entry.path);
  if (found == stamps_.end()) return true;
  const FileStamp& stamp = found->second;
  return stamp.inode != entry.status.st_ino || stamp.size != entry.status.st_size ||
         stamp.changed_ns != nanoseconds(entry.status.st_ctim) ||
         (stamp.content_hash && *stamp.content_hash != hash_content(entry));
}

void ChangeCollector::send_if_changed(const WalkEntry& entry, JobChannel& channel) {
  if ((S_ISDIR(entry.status.st_mode) && !entry.skip_reason) || !differs(entry)) return;
  const auto leave_out = [&](const std::string& why) {
    channel.warn(in_quotes(entry.path) + " was not returned: " + why);
  };
  const auto size = static_cast<uint64_t>(entry.status.st_size);
  if (entry.skip_reason) {
    leave_out(entry.skip_reason);
  } else if (!S_ISREG(entry.status.st_mode)) {
    leave_out(S_ISLNK(entry.status.st_mode) ? "it is a symlink" : "it is not a regular file");
  } else if (files_ == protocol::kMaxReturnedFiles) {
    leave_out("a run returns at most " + std::to_string(protocol::kMaxReturnedFiles) + " files");
  } else if (size > protocol::kMaxReturnedBytes - bytes_) {
    leave_out("a run returns at most " + std::to_string(protocol::kMaxReturnedBytes >> 20) +
              " MiB of files; read larger ones from a session");
  } else if (Fd file = open_entry(entry)) {
    ++files_;
    bytes_ += size;
    unsent_bytes_ = size;
    sending_ = std::move(file);
    channel.send(Type::file,
                 protocol::encode(protocol::FileEntry{.path = entry.path, .size = size}));
  } else {
    leave_out("it cannot be read");
  }
}

bool ChangeCollector::send_some(JobChannel& channel) {
  if (!walker_) walker_.emplace(workspace_->root());
  while (channel.has_room()) {
    if (unsent_bytes_ > 0) {
      const ssize_t count = channel.send_from(Type::file_data, sending_.get(), unsent_bytes_);
      unsent_bytes_ = count > 0 ? unsent_bytes_ - static_cast<uint64_t>(count) : 0;
    } else if (const WalkEntry* entry = next_candidate(*walker_)) {
      send_if_changed(*entry, channel);
    } else {
      return true;
    }
  }
  return false;
}

}  // namespace sandhost::guest

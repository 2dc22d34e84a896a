#include "files/changes.hpp"

#include <fcntl.h>

#include <ctime>

namespace sandhost::guest {
namespace {

constexpr off_t kLargestHashedFile = off_t{1} << 20;

int64_t nanoseconds(const timespec& time) {
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

// The clock that file timestamps come from. It moves every few milliseconds.
int64_t file_clock() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return nanoseconds(now);
}

Fd open_entry(const Walker::Entry& entry) {
  return Fd(
      ::openat(entry.folder, entry.name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

size_t hash_content(const Walker::Entry& entry) {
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

// Bytecode caches are a by-product of `import`, not something that the code made.
const Walker::Entry* next_of_interest(Walker& walker) {
  const Walker::Entry* entry = walker.next();
  for (; entry && entry->name == "__pycache__"; entry = walker.next()) walker.skip_contents();
  return entry;
}

}  // namespace

void Changes::remember() {
  marks_.clear();
  const int64_t now = file_clock();
  bool wait_for_tick = false;
  Walker walker(workspace_->root());
  while (const Walker::Entry* entry = next_of_interest(walker)) {
    Mark mark{entry->status.st_ino, entry->status.st_size, nanoseconds(entry->status.st_ctim), {}};
    if (S_ISREG(entry->status.st_mode) && mark.changed_ns >= now) {
      if (mark.size <= kLargestHashedFile) {
        mark.content_hash = hash_content(*entry);
      } else {
        wait_for_tick = true;
      }
    }
    marks_.emplace(entry->path, mark);
  }
  while (wait_for_tick && file_clock() == now) ::usleep(500);
}

bool Changes::differs(const Walker::Entry& entry) const {
  const auto found = marks_.find(entry.path);
  if (found == marks_.end()) return true;
  const Mark& mark = found->second;
  return mark.inode != entry.status.st_ino || mark.size != entry.status.st_size ||
         mark.changed_ns != nanoseconds(entry.status.st_ctim) ||
         (mark.content_hash && *mark.content_hash != hash_content(entry));
}

void Changes::consider(const Walker::Entry& entry, Channel& channel) {
  if ((S_ISDIR(entry.status.st_mode) && !entry.problem) || !differs(entry)) return;
  const auto leave_out = [&](const std::string& why) {
    channel.warn(in_quotes(entry.path) + " was not returned: " + why);
  };
  const auto size = static_cast<uint64_t>(entry.status.st_size);
  if (entry.problem) {
    leave_out(entry.problem);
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

bool Changes::send_some(Channel& channel) {
  if (!walker_) walker_.emplace(workspace_->root());
  while (channel.has_room()) {
    if (unsent_bytes_ > 0) {
      const ssize_t count = channel.send_from(Type::file_data, *sending_, unsent_bytes_);
      unsent_bytes_ = count > 0 ? unsent_bytes_ - static_cast<uint64_t>(count) : 0;
    } else if (const Walker::Entry* entry = next_of_interest(*walker_)) {
      consider(*entry, channel);
    } else {
      return true;
    }
  }
  return false;
}

}  // namespace sandhost::guest

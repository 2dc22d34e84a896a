#include "files/change_collector.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "posix/strings.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

using tree::FileKind;

// Where the caller's folder gets every file, a result need not hold much of them too.
constexpr uint64_t kMaxMirroredResultBytes = uint64_t{16} << 20;

// Collects the first few items for a warning, and counts the rest.
class ShortList {
 public:
  void add(const std::string& item) {
    if (++count_ <= kMaxItems && text_.size() < protocol::kMaxPathBytes) {
      text_.append(shown_++ == 0 ? "" : ", ").append(item);
    }
  }
  bool empty() const { return count_ == 0; }
  std::string text() const {
    return count_ == shown_ ? text_ : text_ + " and " + std::to_string(count_ - shown_) + " more";
  }

 private:
  static constexpr size_t kMaxItems = 20;
  std::string text_;
  size_t count_ = 0;
  size_t shown_ = 0;
};

std::string count_of_files(size_t count) {
  return std::to_string(count) + (count == 1 ? " file" : " files");
}

bool was_deleted(const tree::Change& change) {
  const FileKind now = change.after.kind;
  return change.before.exists() && !change.before.is_folder() && now != change.before.kind &&
         now != FileKind::file;
}

// Programs keep their settings, caches and installed packages in hidden folders of $HOME.
bool is_a_programs_own(std::string_view path) {
  return path.starts_with(".sandhost-") || path.starts_with("node-compile-cache/") ||
         (path.starts_with('.') && contains(path, "/"));
}

}  // namespace

bool ChangeCollector::refresh(JobChannel& channel, bool is_last) {
  if (!refresh_) {
    std::vector<tree::ChangeTracker*> trackers;
    for (auto& each : folders_.all()) trackers.push_back(&each.tracker);
    // Before a sandbox's only run, nothing writes outside the workspace once it has been warmed.
    if (logs_.empty() && options_.is_last && folders_.has_scanned_others()) trackers.resize(1);
    if (options_.omits_files) trackers.erase(trackers.begin());
    refresh_.emplace(std::move(trackers), is_last);
  }
  if (!refresh_->advance(channel)) return false;
  refresh_.reset();
  return true;
}

bool ChangeCollector::take_snapshot(JobChannel& channel) {
  if (!refresh(channel, false)) return false;
  for (auto& each : folders_.all()) logs_.emplace_back(each.tracker.index());
  return true;
}

bool ChangeCollector::send_some(JobChannel& channel) {
  if (!changes_) {
    if (!refresh(channel, options_.is_last)) return false;
    changes_ = options_.omits_files ? std::vector<tree::Change>() : logs_.front().take();
  }
  while (channel.has_room()) {
    if (unsent_bytes_ > 0) {
      const ssize_t count = channel.send_from(Type::file_data, sending_.get(), unsent_bytes_);
      unsent_bytes_ = count > 0 ? unsent_bytes_ - static_cast<uint64_t>(count) : 0;
    } else if (position_ < changes_->size()) {
      report((*changes_)[position_++], channel);
    } else {
      warn_of_the_rest(channel);
      return true;
    }
  }
  return false;
}

bool ChangeCollector::is_in_tool_folder(const tree::Change& change) {
  const std::string& path = change.path;
  for (size_t start = 0, slash = 0; (slash = path.find('/', start)) != std::string::npos;
       start = slash + 1) {
    const std::string_view name = std::string_view(path).substr(start, slash - start);
    if (std::ranges::find(folders_.tool_folders, name) == folders_.tool_folders.end()) continue;
    // Bytecode is a by-product of every `import`, and is not worth a warning.
    const bool is_file = !(change.after.exists() ? change.after : change.before).is_folder();
    if (is_file && name != "__pycache__") ++left_out_[path.substr(0, slash)];
    return true;
  }
  return false;
}

void ChangeCollector::report(const tree::Change& change, JobChannel& channel) {
  if (is_in_tool_folder(change)) return;
  if (was_deleted(change) && change.path != script_ && ++deletions_ <= protocol::kMaxReturnedFiles)
    channel.send(Type::deleted, change.path);
  const tree::FileState& state = change.after;
  if (state.kind == FileKind::file) return send_file(change, channel);
  if (options_.is_mirrored || !state.exists() ||
      (state.is_folder() && state.obstacle == tree::Obstacle::none))
    return;
  const char* why = state.is_folder()                 ? describe(state.obstacle)
                    : state.kind == FileKind::symlink ? "it is a symlink"
                                                      : "it is not a regular file";
  channel.warn(in_quotes(change.path) + " was not returned: " + why);
}

void ChangeCollector::send_file(const tree::Change& change, JobChannel& channel) {
  const auto leave_out = [&](const std::string& why) {
    if (options_.is_mirrored) {
      ++only_mirrored_;
    } else {
      channel.warn(in_quotes(change.path) + " was not returned: " + why);
    }
  };
  if (files_ == protocol::kMaxReturnedFiles)
    return leave_out("a run returns at most " + count_of_files(protocol::kMaxReturnedFiles));
  struct stat status{};
  Fd file = tree::open_regular_file(cursor_.open(tree::parent_path(change.path)),
                                    tree::last_name(change.path), status);
  if (!file) return leave_out("it cannot be read");
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size >
      (options_.is_mirrored ? kMaxMirroredResultBytes : protocol::kMaxReturnedBytes) - bytes_) {
    return leave_out("a run returns at most " + std::to_string(protocol::kMaxReturnedBytes >> 20) +
                     " MiB of files; read larger ones from a session");
  }
  ++files_;
  bytes_ += size;
  unsent_bytes_ = size;
  sending_ = std::move(file);
  channel.send(Type::file, protocol::encode(protocol::FileEntry{
                               .path = change.path, .size = size, .mode = status.st_mode & 0777}));
}

// These warnings are sent even if those about single files have used up the limit.
void ChangeCollector::warn_of_the_rest(JobChannel& channel) {
  ShortList tools;
  for (const auto& [folder, count] : left_out_)
    tools.add(in_quotes(folder) + " (" + count_of_files(count) + ")");
  if (!tools.empty() && !options_.is_mirrored)
    channel.send(Type::warning,
                 "the changes in tools' own folders were not returned: " + tools.text() +
                     "; the config's `tool_folders` lists such folders");
  if (only_mirrored_ > 0)
    channel.send(Type::warning,
                 "`files` lacks " + count_of_files(only_mirrored_) + ", which only the folder has");
  if (deletions_ > protocol::kMaxReturnedFiles)
    channel.send(Type::warning, "`deleted` lists only the first " +
                                    std::to_string(protocol::kMaxReturnedFiles) + " of " +
                                    count_of_files(deletions_));

  ShortList outside;
  auto folder = std::next(folders_.all().begin());
  for (auto log = std::next(logs_.begin()); log != logs_.end(); ++log, ++folder) {
    for (const tree::Change& change : log->take()) {
      const bool is_file = change.after.exists() && !change.after.is_folder();
      if (is_file && !is_a_programs_own(change.path))
        outside.add(in_quotes(folder->path + "/" + change.path));
    }
  }
  if (!outside.empty())
    channel.send(Type::warning,
                 "files outside the working folder are not returned: " + outside.text());
}

}  // namespace sandhost::guest

#include "common/change_watcher.hpp"

#include <dirent.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <memory>
#include <string_view>

#include "posix/files.hpp"

namespace sandhost::bundled {
namespace {

using Aspect = ChangeWatcher::Aspect;

bool could_be_imported(std::string_view name, bool may_be_folder) {
  if (name.find('.') == std::string_view::npos) return may_be_folder && name != "__pycache__";
  return std::ranges::any_of(std::array{".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info"},
                             [&](const char* suffix) { return name.ends_with(suffix); });
}

// Returns the name and inode number of each entry that the aspect covers.
std::map<std::string, ino_t> entries_of(const std::string& folder, Aspect aspect) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  std::map<std::string, ino_t> found;
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (aspect == Aspect::entries || could_be_imported(entry->d_name, entry->d_type != DT_REG))
      found.emplace(entry->d_name, entry->d_ino);
  }
  return found;
}

bool is_listing(Aspect aspect) {
  return aspect == Aspect::modules || aspect == Aspect::entries;
}

std::string take_stamp(const ChangeWatcher::Subject& subject) {
  const auto& [path, aspect] = subject;
  const FileStatus status = file_status(path);
  // The time of birth tells a new file from a deleted one whose inode number it has taken.
  std::array<uint64_t, 5> numbers{status.device, status.inode, status.born};
  if (aspect == Aspect::content) {
    numbers[3] = status.size;
    numbers[4] = status.changed;
  }
  std::string stamp(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  if (!is_listing(aspect)) return stamp;
  for (const auto& [name, inode] : entries_of(path, aspect)) {
    stamp.append(name).append("/");
    if (aspect == Aspect::entries) stamp.append(std::to_string(inode)).append("/");
  }
  return stamp;
}

// A time in the future comes from another clock, and would count as a change for ever.
bool was_changed_since(const std::string& path, uint64_t since_ns) {
  const uint64_t changed = file_status(path).changed;
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return changed > since_ns && changed <= static_cast<uint64_t>(now.count());
}

bool has_changed_since(const ChangeWatcher::Subject& subject, uint64_t since_ns) {
  const std::string& path = subject.first;
  if (!was_changed_since(path, since_ns)) return false;
  // Any new file changes its folder's time, even a log, so the entries that matter are checked too.
  return subject.second == Aspect::content ||
         std::ranges::any_of(entries_of(path, subject.second), [&](const auto& entry) {
           return was_changed_since(path + "/" + entry.first, since_ns);
         });
}

std::vector<ChangeWatcher::Subject> subjects_of(const sandhost_loaded_files& loaded,
                                                const std::vector<MappedPath>& mappings) {
  std::vector<ChangeWatcher::Subject> subjects;
  for (const std::string& inside : plugin::strings(loaded.paths, loaded.path_count)) {
    std::string path;
    for (const MappedPath& each : mappings) {
      if (is_within(inside, each.target)) path = each.source + inside.substr(each.target.size());
    }
    if (path.empty()) continue;
    if (!file_status(path).is_folder) {
      subjects.emplace_back(path, Aspect::content);
      continue;
    }
    subjects.emplace_back(path, Aspect::modules);
    for (const auto& [name, inode] : entries_of(path, Aspect::modules)) {
      if (name.ends_with(".pth"))
        subjects.emplace_back(std::filesystem::path(path) / name, Aspect::content);
    }
  }
  return subjects;
}

}  // namespace

ChangeWatcher::ChangeWatcher(Strings anchors) : permanent_anchors_(std::move(anchors)) {
  begin_revision();
}

uint64_t ChangeWatcher::revision() {
  const std::scoped_lock lock(mutex_);
  look_for_changes();
  return revision_;
}

uint64_t ChangeWatcher::quick_revision() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || has_network_anchor_) return 0;
  read_events();
  return !needs_check_ && anchors_are_unchanged() ? revision_ : 0;
}

void ChangeWatcher::add(uint64_t revision, const std::vector<Subject>& subjects) {
  const std::scoped_lock lock(mutex_);
  if (revision != revision_) return;
  for (const Subject& subject : subjects) add_stamp(subject);
}

void ChangeWatcher::add_loaded(const sandhost_loaded_files& loaded,
                               const std::vector<MappedPath>& mappings) {
  const std::vector<Subject> subjects = subjects_of(loaded, mappings);
  const std::scoped_lock lock(mutex_);
  if (loaded.revision != revision_ || subjects.empty()) return;
  if (!events_.is_open()) {
    events_.open();
    for (const auto& [subject, stamp] : stamps_) add_watches(subject);
    needs_check_ = true;
  }
  for (const Subject& subject : subjects) {
    // The interpreter read the file before this stamp was taken, so only the file's time can show a
    // change in between.
    if (add_stamp(subject) && has_changed_since(subject, loaded.since_ns)) return begin_revision();
  }
}

void ChangeWatcher::begin_revision() {
  ++revision_;
  for (const auto& [path, descriptor] : folders_) events_.unwatch(descriptor);
  anchors_.clear();
  stamps_.clear();
  folders_.clear();
  names_.clear();
  listed_folders_.clear();
  has_network_anchor_ = needs_check_ = false;
  are_events_reliable_ = true;
  for (const std::string& path : permanent_anchors_) add_stamp({path, Aspect::anchor});
}

void ChangeWatcher::look_for_changes() {
  read_events();
  // A folder that was missing may have appeared, and needs a watch before it is looked into.
  for (auto& [path, descriptor] : folders_) {
    if (needs_check_ && descriptor < 0) descriptor = events_.watch(path);
  }
  const auto differs = [](const auto& each) { return take_stamp(each.first) != each.second; };
  if (!anchors_are_unchanged() || (needs_check_ && std::ranges::any_of(stamps_, differs)))
    begin_revision();
  needs_check_ = false;
}

bool ChangeWatcher::anchors_are_unchanged() const {
  return std::ranges::all_of(
      anchors_, [](const auto& each) { return take_stamp(each.first) == each.second; });
}

// Returns whether the subject is new.
bool ChangeWatcher::add_stamp(const Subject& subject) {
  const bool is_anchor = subject.second == Aspect::anchor;
  auto& stamps = is_anchor ? anchors_ : stamps_;
  if (stamps.contains(subject)) return false;
  if (is_anchor) {
    has_network_anchor_ |= is_on_network(subject.first);
  } else {
    add_watches(subject);
  }
  stamps.emplace(subject, take_stamp(subject));
  return true;
}

void ChangeWatcher::add_watches(const Subject& subject) {
  if (!events_.is_open()) return;
  const auto& [path, aspect] = subject;
  if (is_listing(aspect)) listed_folders_.insert(watch_folder(path));
  watch_folders_above(path);
  std::error_code missing;
  const std::string real = std::filesystem::canonical(path, missing);
  if (!missing && real != path) watch_folders_above(real);
}

void ChangeWatcher::watch_folders_above(const std::string& path) {
  for (std::filesystem::path each = path; each.has_relative_path(); each = each.parent_path()) {
    names_.insert(each.filename());
    watch_folder(each.parent_path());
  }
}

int ChangeWatcher::watch_folder(const std::string& path) {
  const auto [found, is_new] = folders_.try_emplace(path);
  if (!is_new) return found->second;
  found->second = events_.watch(path);
  // If a missing folder appears, the watch on its parent reports it.
  const bool has_failed = found->second < 0 && errno != ENOENT && errno != ENOTDIR;
  if (has_failed || is_on_network(path)) are_events_reliable_ = false;
  return found->second;
}

void ChangeWatcher::read_events() {
  if (stamps_.empty()) return;
  needs_check_ |= !events_.is_open() || !are_events_reliable_;
  events_.read([this](const FolderEvents::Event& event) {
    needs_check_ |= event.name.empty() || names_.contains(event.name) ||
                    (event.changes_listing() && listed_folders_.contains(event.watch));
  });
}

}  // namespace sandhost::bundled

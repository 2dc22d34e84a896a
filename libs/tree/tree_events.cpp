#include "tree/tree_events.hpp"

#include "tree/paths.hpp"

namespace sandhost::tree {
namespace {

// Past this many paths, walking the tree is no slower, and needs no more memory.
constexpr size_t kMaxTouchedPaths = 65536;

}  // namespace

bool TreeEvents::watch(const std::string& path, int folder) {
  const int watch = events_.watch(folder, reports_opens_);
  if (watch < 0) return false;
  const auto known = watches_.find(path);
  if (known != watches_.end() && known->second == watch) return true;
  unwatch(path);
  // A folder keeps its watch when it is renamed.
  if (const auto moved = paths_.find(watch); moved != paths_.end()) watches_.erase(moved->second);
  paths_[watch] = path;
  watches_[path] = watch;
  return true;
}

void TreeEvents::unwatch(const std::string& path) {
  const auto found = watches_.find(path);
  if (found == watches_.end()) return;
  // The events that are waiting can be given their paths only while the watch is known.
  read();
  events_.unwatch(found->second);
  paths_.erase(found->second);
  watches_.erase(found);
}

void TreeEvents::read() {
  events_.read([this](const FolderEvents::Event& event) { note(event); });
}

TreeEvents::News TreeEvents::take() {
  read();
  news_.may_hide_link |= std::exchange(open_rename_, 0) != 0;
  return std::exchange(news_, {});
}

void TreeEvents::note(const FolderEvents::Event& event) {
  using enum FolderEvents::Kind;
  news_.is_incomplete |=
      event.kind == lost || news_.touched.size() + news_.touched_folders.size() >= kMaxTouchedPaths;
  const auto folder = paths_.find(event.watch);
  if (news_.is_incomplete || folder == paths_.end() || is_own_name(event.name)) return;
  if (event.kind == opened) {
    news_.has_opened_file |= !event.is_folder;
  } else if (event.name.empty()) {
    // Every other folder's own events also reach its parent, under its name.
    if (event.kind == modified && folder->second.empty()) news_.touched_folders.emplace();
  } else if (event.is_folder) {
    news_.touched_folders.insert(child_path(folder->second, event.name));
    // A new folder is not watched yet, so anything may happen in it.
    news_.may_hide_link |= event.kind == created || event.kind == moved_to;
  } else {
    note_name(event, *news_.touched.insert(child_path(folder->second, event.name)).first);
  }
}

// A new name may be a hard link, and shows that only if it still exists when it is looked at. So a
// new name is followed through its renames, to see whether it goes.
void TreeEvents::note_name(const FolderEvents::Event& event, const std::string& path) {
  using enum FolderEvents::Kind;
  const bool is_new = news_.created.contains(path);
  if (event.kind == removed || event.kind == moved_to) news_.may_hide_link |= is_new;
  if (event.kind == removed) news_.unlinked.insert(path);
  if (event.kind == created) news_.created.insert(path);
  if (event.kind == moved_from && is_new)
    news_.may_hide_link |= std::exchange(open_rename_, event.rename) != 0;
  if (event.kind == moved_to && open_rename_ == event.rename) {
    news_.created.insert(path);
    open_rename_ = 0;
  }
}

}  // namespace sandhost::tree

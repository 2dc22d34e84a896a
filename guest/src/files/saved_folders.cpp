#include "files/saved_folders.hpp"

#include <algorithm>

#include "posix/files.hpp"
#include "protocol/saved_areas.hpp"

namespace sandhost::guest {

void SavedFolders::prepare(const Strings& environment, const std::string& temporary_folder) {
  if (!trees_.empty()) return;
  trees_.emplace_back(protocol::kWorkspaceArea, folders_.all().front().path, folders_.workspace());
  constexpr std::string_view kHome = "HOME=";
  const auto entry = std::ranges::find_if(
      environment, [&](const std::string& each) { return each.starts_with(kHome); });
  const std::string home = entry == environment.end() ? "" : real_path(entry->substr(kHome.size()));
  const std::string temporary = real_path(temporary_folder);
  const bool has_own_home = !is_within(home, temporary) && add(protocol::kHomeArea, home);
  add(has_own_home ? protocol::kTemporaryArea : protocol::kHomeArea, temporary);
}

bool SavedFolders::add(std::string_view area, const std::string& path) {
  Fd top = open_separate_folder(path, trees_);
  if (!top) return false;
  tree::ChangeTracker::Options options = folders_.exact_options(top);
  options.skipped_folders.emplace_back(kToolCallFolder);
  trees_.emplace_back(area, path, own_trackers_.emplace_back(std::move(top), std::move(options)));
  return true;
}

SavedTree* SavedFolders::find(std::string_view area) {
  const auto found = std::ranges::find(trees_, area, &SavedTree::area);
  return found == trees_.end() ? nullptr : &*found;
}

std::vector<tree::ChangeTracker*> SavedFolders::trackers() {
  std::vector<tree::ChangeTracker*> all;
  for (SavedTree& each : trees_) all.push_back(&each.tracker);
  return all;
}

}  // namespace sandhost::guest

#include "tree/file_index.hpp"

#include "tree/paths.hpp"

namespace sandhost::tree {

FileState FileIndex::at(const std::string& path) const {
  const auto found = states_.find(path);
  return found == states_.end() ? FileState() : found->second;
}

void FileIndex::set(const std::string& path, const FileState& state) {
  const auto entry = states_.try_emplace(path).first;
  const FileState old = std::exchange(entry->second, state);
  if (!state.is_version_of(old)) {
    for (ChangeLog* log : logs_) log->before_.try_emplace(path, old);
  }
  total_bytes_ += state.size - old.size;
  if (old.kind != state.kind || old.inode != state.inode) {
    if (old.kind == FileKind::file) by_inode_.erase({old.inode, &entry->first});
    if (state.kind == FileKind::file) by_inode_.emplace(state.inode, &entry->first);
  }
  if (!state.exists()) states_.erase(entry);
}

Strings FileIndex::names_of(uint64_t inode, size_t at_most) const {
  Strings names;
  for (auto each = by_inode_.lower_bound({inode, nullptr});
       each != by_inode_.end() && each->first == inode && names.size() < at_most; ++each) {
    names.push_back(*each->second);
  }
  return names;
}

bool ChangeLog::has_changes() {
  std::erase_if(before_, [this](const auto& entry) {
    return index_.at(entry.first).is_version_of(entry.second) && !forced_.contains(entry.first);
  });
  return !before_.empty();
}

std::vector<Change> ChangeLog::take() {
  std::vector<Change> changes;
  if (has_changes()) changes.reserve(before_.size());
  while (!before_.empty()) {
    auto entry = before_.extract(before_.begin());
    const FileState after = index_.at(entry.key());
    changes.push_back({std::move(entry.key()), entry.mapped(), after});
  }
  forced_.clear();
  return changes;
}

FileState ChangeLog::baseline(const std::string& path) const {
  const auto found = before_.find(path);
  return found == before_.end() ? index_.at(path) : found->second;
}

Strings ChangeLog::baseline_below(const std::string& folder) const {
  std::set<std::string> paths;
  for (const auto& entry : entries_below(index_.states_, folder)) paths.insert(entry.first);
  for (const auto& entry : entries_below(before_, folder)) paths.insert(entry.first);
  std::erase_if(paths, [this](const std::string& path) { return !baseline(path).exists(); });
  return {paths.begin(), paths.end()};
}

}  // namespace sandhost::tree

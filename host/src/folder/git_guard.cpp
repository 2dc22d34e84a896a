#include "folder/git_guard.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>
#include <string_view>

#include "folder/git_index.hpp"
#include "folder/git_settings.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "tree/folder_cursor.hpp"
#include "tree/paths.hpp"
#include "tree/tree_writer.hpp"

namespace sandhost::detail {
namespace {

using tree::FileKind;

constexpr size_t kMaxIndexBytes = size_t{512} << 20;

// In a repository's own folder, these say what git runs, or where it looks for more settings.
constexpr auto kSettingNames = std::to_array<std::string_view>(
    {"config", "config.worktree", "commondir", "gitdir", "hooks", "remotes", "branches",
     "rebase-merge", "rebase-apply", "sequencer"});

// In a folder named .git, only these come back. They hold commits, and the state of a merge.
constexpr auto kHistoryNames = std::to_array<std::string_view>({"head",
                                                                "orig_head",
                                                                "fetch_head",
                                                                "merge_head",
                                                                "cherry_pick_head",
                                                                "revert_head",
                                                                "auto_merge",
                                                                "merge_mode",
                                                                "merge_msg",
                                                                "merge_rr",
                                                                "merge_autostash",
                                                                "rebase_head",
                                                                "rr-cache",
                                                                "squash_msg",
                                                                "commit_editmsg",
                                                                "tag_editmsg",
                                                                "description",
                                                                "index",
                                                                "objects",
                                                                "refs",
                                                                "packed-refs",
                                                                "reftable",
                                                                "logs",
                                                                "shallow",
                                                                "info",
                                                                "lfs",
                                                                "modules",
                                                                "worktrees"});

Strings folded_parts(const std::string& path) {
  Strings parts = split(path, '/');
  for (std::string& part : parts) part = fold_file_name(part);
  return parts;
}

bool is_history(const std::string& name) {
  return std::ranges::count(kHistoryNames, name.substr(0, name.find(tree::kConflictSuffix))) > 0;
}

// `parts` begins with a name in a repository's own folder.
bool is_setting(std::span<const std::string> parts, FileKind kind) {
  if (parts[0] == "info") return parts.size() == 1 ? kind != FileKind::folder : parts[1] != "refs";
  return std::ranges::count(kSettingNames, parts[0]) > 0;
}

// A folder of refs can have a HEAD, and branches of any name. It only must not become a repository.
bool is_among_refs(const std::string& folder) {
  return contains("/" + folder + "/", "/.git/refs/") || contains("/" + folder + "/", "/.git/logs/");
}

bool is_rebase_state(const std::string& name) {
  return name.starts_with("rebase-") || name == "sequencer";
}

bool is_allowed_by_name(const Strings& parts, FileKind kind, bool is_removal) {
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::span<const std::string> rest = std::span(parts).subspan(i + 1);
    if (parts[i] == "objects" && rest.size() == 2 && rest[0] == "info" &&
        rest[1].ends_with("alternates"))
      return false;
    if (parts[i] != ".git") continue;
    // A worktree outside the folder looks abandoned in the sandbox, where git would prune it.
    if (is_removal && !rest.empty() && rest[0] == "worktrees") return false;
    if (rest.empty() ? kind != FileKind::folder
                     : kind == FileKind::symlink || !is_history(rest[0]) || is_setting(rest, kind))
      return false;
  }
  return true;
}

}  // namespace

void GitGuard::note_own_change(const std::string& path) {
  const std::string name = tree::last_name(path);
  const size_t in_git = ("/" + path + "/").find("/.git/");
  if (in_git != std::string::npos || name == "HEAD") {
    const std::string folder = tree::parent_path(path.substr(0, in_git));
    are_settings_stale_ |= repositories_.try_emplace(folder, 20).second;
  }
  are_settings_stale_ = are_settings_stale_ || name == ".git" || name.starts_with("config") ||
                        contains(path, "/hooks/") || is_named_by_a_setting(path, FileKind::folder);
}

void GitGuard::note_shared(const std::string& path) {
  if (!("/" + path).ends_with("/.git/index")) return;
  if (are_settings_stale_) read_settings();
  shared_indexes_[path] = read_staged(path);
}

bool GitGuard::is_only_refreshed(const std::string& path) const {
  const auto shared = shared_indexes_.find(path);
  return shared != shared_indexes_.end() && shared->second && shared->second == read_staged(path);
}

std::optional<uint64_t> GitGuard::read_staged(const std::string& path) const {
  tree::FolderCursor cursor(top_);
  struct stat status{};
  const Fd index =
      tree::open_regular_file(cursor.open(tree::parent_path(path)), tree::last_name(path), status);
  return index ? check_index(path, read_up_to(index.get(), kMaxIndexBytes, path)) : std::nullopt;
}

std::optional<uint64_t> GitGuard::check_index(const std::string& path,
                                              std::string_view content) const {
  std::string folder = tree::parent_path(path);
  while (!repositories_.contains(folder)) folder = tree::parent_path(folder);
  return content.size() < kMaxIndexBytes ? check_git_index(content, repositories_.at(folder))
                                         : std::nullopt;
}

// What has once been protected stays so, in case the user only removed a setting for a while.
void GitGuard::read_settings() {
  for (auto& [folder, hash_bytes] : repositories_) {
    const GitSettings settings = read_git_settings(path_ + "/" + folder, path_);
    hash_bytes = settings.hash_bytes;
    for (const std::string& path : settings.paths) {
      protect(path);
      // A hook is often a symlink to a script among the project's files.
      const Fd hooks = open_folder(path);
      for (const std::string& name : hooks ? list_folder(hooks.get()) : Strings())
        protect(tree::child_path(path, name));
    }
    for (const std::string& path : settings.hooks_of_any_repository)
      protected_anywhere_.insert("/" + lower_case(path) + "/");
  }
  are_settings_stale_ = false;
}

// Each symlink on the way is protected too, because changing it would change where the path leads.
void GitGuard::protect(const std::string& absolute_path, int links_followed) {
  const auto add = [this](const std::string& path) {
    if (path != path_ && is_within(path, path_))
      protected_.insert(lower_case(path.substr(path_.size() + 1)));
  };
  std::string reached;
  const Strings parts = split(absolute_path, '/');
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    if (*part == ".") continue;
    const std::string folder = reached;
    reached = *part == ".." ? tree::parent_path(folder) : folder + "/" + *part;
    const std::string target = read_link(reached);
    if (target.empty()) continue;
    add(reached);
    const std::string rest = join({part + 1, parts.end()}, "/");
    if (links_followed < 40)
      protect(std::filesystem::path(folder + "/") / target / rest, links_followed + 1);
    return;
  }
  add(reached);
}

bool GitGuard::is_named_by_a_setting(const std::string& path, FileKind kind) const {
  const std::string lower = lower_case(path);
  if (kind != FileKind::folder && !tree::entries_below(protected_, lower).empty()) return true;
  for (std::string each = lower; !each.empty(); each = tree::parent_path(each)) {
    if (protected_.contains(each)) return true;
  }
  return std::ranges::any_of(protected_anywhere_, [&](const std::string& hooks) {
    return contains("/" + lower + "/", hooks);
  });
}

bool GitGuard::allows(const std::string& path, FileKind kind, bool is_removal) {
  if (are_settings_stale_) read_settings();
  const Strings parts = folded_parts(path);
  if (is_named_by_a_setting(path, kind)) return false;
  // Code may finish a rebase that the user has begun.
  if (is_removal && std::ranges::adjacent_find(parts, [](const auto& a, const auto& b) {
                      return a == ".git" && is_rebase_state(b);
                    }) != parts.end())
    return true;
  if (!is_allowed_by_name(parts, kind, is_removal)) return false;
  // Any folder with a HEAD may be a repository, whatever it is called. No folder gets both a HEAD
  // and a setting from the code, in either order.
  std::string folder;
  for (size_t i = 0; const std::string& name : split(path, '/')) {
    const bool is_obeyed = is_among_refs(folder) ? parts[i] == "objects" || parts[i] == "commondir"
                                                 : is_setting(std::span(parts).subspan(i), kind);
    if (is_obeyed && has_head(folder)) return false;
    if (++i == parts.size() && parts.back() == "head")
      return allows_head(folder, name, kind, is_removal);
    folder = tree::child_path(folder, name);
    // A folder must not replace the file by which a submodule or a worktree finds its repository.
    const FileKind found = parts[i - 1] == ".git" ? kind_at(folder) : FileKind::none;
    if (found != FileKind::none && found != FileKind::folder) return false;
  }
  return true;
}

bool GitGuard::allows_head(const std::string& folder, const std::string& name, FileKind kind,
                           bool is_removal) {
  if (fold_file_name(tree::last_name(folder)) == ".git") return true;
  const auto has = [&](std::string_view entry) { return exists(tree::child_path(folder, entry)); };
  const bool has_settings = is_among_refs(folder)
                                ? has("objects") || has("commondir")
                                : std::ranges::any_of(kSettingNames, has) || has("info/attributes");
  if (!has_settings && !is_removal && name == "HEAD") given_head_.insert(folder);
  if (!has_settings || (name != "HEAD" && !ignores_case(folder))) return true;
  return !is_removal && kind == FileKind::file && has_head(folder);
}

bool GitGuard::allows_content(const std::string& path, int file) const {
  const Strings parts = folded_parts(path);
  if (parts.back() != "index" ||
      (std::ranges::count(parts, ".git") == 0 && !has_head(tree::parent_path(path))))
    return true;
  ::lseek(file, 0, SEEK_SET);
  const std::string content = read_up_to(file, kMaxIndexBytes, path);
  // A branch can have this name too.
  return !content.starts_with("DIRC") || check_index(path, content).has_value();
}

// A file such as `head`, beside a folder such as `config`, is git's only where case is ignored.
bool GitGuard::ignores_case(const std::string& folder) const {
  return std::ranges::any_of(kSettingNames, [&](std::string_view setting) {
    std::string other_case(setting);
    other_case[0] = static_cast<char>(other_case[0] - 'a' + 'A');
    return exists(tree::child_path(folder, setting)) &&
           exists(tree::child_path(folder, other_case));
  });
}

FileKind GitGuard::kind_at(const std::string& path) const {
  // The sandbox chose the path, so no symlink on it is followed.
  tree::FolderCursor cursor(top_);
  struct stat status{};
  const int found = ::fstatat(cursor.open(tree::parent_path(path)), tree::last_name(path).c_str(),
                              &status, AT_SYMLINK_NOFOLLOW);
  return found == 0 ? tree::FileState::of(status).kind : FileKind::none;
}

bool GitGuard::has_head(const std::string& folder) const {
  return given_head_.contains(folder) || exists(tree::child_path(folder, "HEAD"));
}

}  // namespace sandhost::detail

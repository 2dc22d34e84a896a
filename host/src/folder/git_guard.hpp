// Keeps sandboxed code from changing what git would later run or obey in the user's folder.
// docs/files.md lists the rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "posix/strings.hpp"
#include "tree/file_state.hpp"

namespace sandhost::detail {

// Every path is relative to the folder. The methods block, and may throw std::system_error.
class GitGuard {
 public:
  // `path` is the folder's real path, and `top` is open on it. `top` must outlive the guard.
  GitGuard(std::string path, int top) : path_(std::move(path)), top_(top) {}

  // Notes a change that the user has made, which may have added a repository or a setting.
  void note_own_change(const std::string& path);

  // Notes that both sides now have the same version of `path`.
  void note_shared(const std::string& path);
  // Returns whether `path` is an index in which nothing has been staged since then. An editor or a
  // prompt that runs `git status` rewrites the index in that way.
  bool is_only_refreshed(const std::string& path) const;

  // Returns whether the code may write, or remove, a `kind` of file at `path`.
  bool allows(const std::string& path, tree::FileKind kind, bool is_removal);
  // Returns whether the code may give `path` the content of the open `file`.
  bool allows_content(const std::string& path, int file) const;

 private:
  void read_settings();
  std::optional<uint64_t> read_staged(const std::string& path) const;
  std::optional<uint64_t> check_index(const std::string& path, std::string_view content) const;
  void protect(const std::string& absolute_path, int links_followed = 0);
  bool is_named_by_a_setting(const std::string& path, tree::FileKind kind) const;
  bool allows_head(const std::string& folder, const std::string& name, tree::FileKind kind,
                   bool is_removal);
  bool ignores_case(const std::string& folder) const;
  tree::FileKind kind_at(const std::string& path) const;
  bool exists(const std::string& path) const { return kind_at(path) != tree::FileKind::none; }
  bool has_head(const std::string& folder) const;

  const std::string path_;
  const int top_;
  // Maps the folder of each repository to the size of its object names. The top folder is always
  // here, because it may lie in a repository.
  std::map<std::string, size_t> repositories_{{"", 20}};
  bool are_settings_stale_ = true;
  // The paths that settings name, and those that they name in every repository, in lower case.
  std::set<std::string> protected_;
  std::set<std::string> protected_anywhere_;
  // The folders that have been allowed a HEAD, which a dry run does not write.
  std::set<std::string> given_head_;
  std::map<std::string, std::optional<uint64_t>> shared_indexes_;
};

}  // namespace sandhost::detail

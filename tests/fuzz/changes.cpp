// Checks that whatever a sandbox sends as its changes, the caller's folder gains no hook and
// nothing beside that folder is touched. The same bytes are also tried as a git index.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "folder/folder_sync.hpp"
#include "folder/git_index.hpp"
#include "fuzzing.hpp"
#include "posix/files.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

void remove_tree(const fs::path& path) {
  if (fs::is_directory(fs::symlink_status(path))) {
    fs::permissions(path, fs::perms::owner_all);
    for (const auto& entry : fs::directory_iterator(path)) remove_tree(entry.path());
  }
  fs::remove(path);
}

}  // namespace

void try_input(std::string_view input) {
  check_git_index(input, 20);
  // With no git to ask, an input takes far less time.
  ::setenv("PATH", "/nonexistent", 1);  // NOLINT(concurrency-mt-unsafe)
  const fs::path outer = "/dev/shm/sandhost-fuzz-" + std::to_string(::getpid());
  fs::create_directories(outer / "top/.git/hooks");
  std::ofstream(outer / "secret") << "old";
  std::ofstream(outer / "top/.git/config") << "old";
  fs::create_symlink("..", outer / "top/up");
  try {
    FolderSync sync(outer / "top", false);
    sync.begin(FolderSync::Direction::in);
    sync.next_round();
    while (!sync.read().empty()) {
    }
    sync.write(input);
    sync.end_round();
  } catch (const Error& error) {
    check_invariant(error.code() == ErrorCode::bad_archive, "only the format is blamed");
  }
  check_invariant(
      std::distance(fs::directory_iterator(outer), {}) == 2 && read_file(outer / "secret") == "old",
      "nothing outside is touched");
  std::error_code ignored;
  fs::permissions(outer / "top/.git", fs::perms::owner_all, ignored);
  check_invariant(
      read_file(outer / "top/.git/config") == "old" && fs::is_empty(outer / "top/.git/hooks"),
      "git's settings stay");
  remove_tree(outer);
}

}  // namespace sandhost::detail

// Walks a folder to find how much it holds. Unlike a TreeWalker, these walks must leave nothing out
// that the code has made. They open a folder that the code has made unreadable, and they count a
// folder that is too deep to enter as unbounded.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <set>
#include <string>
#include <utility>

namespace sandhost::guest {

// A folder that is too deep to enter counts as this much.
inline constexpr uint64_t kUnboundedBytes = uint64_t{1} << 54;

// An amount of space, and the number of files that take it.
struct FolderSize {
  FolderSize& operator+=(const FolderSize& other) {
    bytes += other.bytes;
    files += other.files;
    return *this;
  }

  uint64_t bytes = 0;
  uint64_t files = 0;
};

// Identifies folders by their device and inode numbers.
using FolderIds = std::set<std::pair<dev_t, ino_t>>;

// Returns what the folder at `path` and everything below it take, apart from read-only mounts and
// the subfolders in `skipped`.
FolderSize size_of_folder(const std::string& path, const FolderIds& skipped = {});

// Returns the number of files alone, which takes no system call for each.
uint64_t count_files_in(const std::string& path);

}  // namespace sandhost::guest

// Builds and examines small archives in memory, with libarchive.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <vector>

namespace sandhost::bundled {

// One file, folder or symlink of an archive.
struct ArchiveMember {
  std::string name;
  // The permissions, together with the file's type, such as S_IFREG.
  mode_t mode;
  // A file's bytes, or a symlink's target. The caller owns them.
  std::string_view content;
  // The id of the member's user and group.
  unsigned owner = 0;
};

// Returns an archive of `members`, in their order. `format` is libarchive's name for a format, such
// as "ustar" or "newc". Throws std::runtime_error.
std::string make_archive(const char* format, const std::vector<ArchiveMember>& members);

// Returns whether `tar` is a whole tar archive, and every member of it is a folder.
bool has_only_folders(std::string_view tar);

}  // namespace sandhost::bundled

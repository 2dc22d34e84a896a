#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

namespace sandhost::bundled {

struct ArchiveMember {
  std::string name;
  // With the bits for its type.
  mode_t mode;
  // Or a symlink's target.
  std::string_view content;
};

// `format` is as libarchive names it, such as "ustar" or "newc".
std::string make_archive(const char* format, const std::vector<ArchiveMember>& members);

}  // namespace sandhost::bundled

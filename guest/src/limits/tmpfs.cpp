#include "limits/tmpfs.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

namespace sandhost::guest {

std::vector<OwnTmpfs> find_own_tmpfs(const Strings& folders) {
  std::vector<OwnTmpfs> found;
  for (const std::string& folder : folders) {
    struct statfs space{};
    struct stat own{};
    struct stat parent{};
    if (::statfs(folder.c_str(), &space) < 0 || space.f_type != TMPFS_MAGIC ||
        ::stat(folder.c_str(), &own) < 0 || ::stat((folder + "/..").c_str(), &parent) < 0 ||
        (own.st_dev == parent.st_dev && folder != "/") ||
        std::ranges::count(found, own.st_dev, &OwnTmpfs::device) > 0) {
      continue;
    }
    // Code can take away its own right to write to a folder that it owns, and give it back later.
    const bool may_become_writable = own.st_uid == ::geteuid() && !(space.f_flags & ST_RDONLY);
    if (may_become_writable || ::access(folder.c_str(), W_OK) == 0)
      refresh_usage(found.emplace_back(OwnTmpfs{folder, own.st_dev}));
  }
  return found;
}

// Without namespaces these folders belong to the machine, and the code cannot use them.
Strings with_usual_tmpfs_folders(Strings folders, const GuestOptions& options) {
  if (options.landlock_fd < 0) folders.insert(folders.end(), {"/dev/shm", "/dev", "/run", "/"});
  return folders;
}

bool refresh_usage(OwnTmpfs& tmpfs) {
  struct statfs space{};
  ::statfs(tmpfs.folder.c_str(), &space);
  tmpfs.data_bytes = (space.f_blocks - space.f_bfree) * static_cast<uint64_t>(space.f_bsize);
  const bool counts_files = space.f_files > space.f_ffree;
  if (counts_files) tmpfs.files = space.f_files - space.f_ffree;
  return counts_files;
}

}  // namespace sandhost::guest

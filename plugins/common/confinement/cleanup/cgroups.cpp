#include "common/confinement/cleanup/cgroups.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr const char* kMarkAttribute = "user.sandhost.branch";

bool is_abandoned_cgroup(const Fd& cgroup) {
  struct stat status{};
  return ::fstat(cgroup.get(), &status) == 0 && status.st_uid == ::geteuid() &&
         ::fgetxattr(cgroup.get(), kMarkAttribute, nullptr, 0) > 0 &&
         ::flock(cgroup.get(), LOCK_EX | LOCK_NB) == 0;
}

}  // namespace

// The lock comes first, so that no sweep finds a live host's cgroup marked and unlocked.
void mark_cgroup(const Fd& cgroup) {
  if (::flock(cgroup.get(), LOCK_SH | LOCK_NB) == 0)
    ::fsetxattr(cgroup.get(), kMarkAttribute, "1", 1, 0);
}

void remove_cgroup(const std::string& path) {
  if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return;
  const Fd folder = open_folder(path);
  for (const std::string& name : list_folder(folder.get())) {
    ::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR);
  }
  ::rmdir(path.c_str());
}

Strings remove_abandoned_cgroups(const std::string& parent, bool dry_run) {
  const Fd folder = open_folder(parent);
  Strings removed;
  for (const std::string& name : list_folder(folder.get())) {
    if (!name.starts_with(kCgroupPrefix)) continue;
    const Fd cgroup(
        ::openat(folder.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!is_abandoned_cgroup(cgroup)) continue;
    const std::string path = std::string(parent).append("/").append(name);
    if (!dry_run) remove_cgroup(path);
    if (dry_run || ::access(path.c_str(), F_OK) < 0) removed.push_back(path);
  }
  return removed;
}

}  // namespace sandhost::bundled::confinement

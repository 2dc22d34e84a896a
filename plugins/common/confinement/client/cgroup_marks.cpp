#include "common/confinement/client/cgroup_marks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

namespace sandhost::bundled::local {
namespace {

constexpr const char* kBranchAttribute = "user.sandhost.branch";

bool is_abandoned_branch(const Fd& branch) {
  struct stat status{};
  return ::fstat(branch.get(), &status) == 0 && status.st_uid == ::geteuid() &&
         ::fgetxattr(branch.get(), kBranchAttribute, nullptr, 0) > 0 &&
         ::flock(branch.get(), LOCK_EX | LOCK_NB) == 0;
}

}  // namespace

// The lock comes first, so that no sweep finds a live host's cgroup marked and unlocked.
void mark_branch(const Fd& branch) {
  if (::flock(branch.get(), LOCK_SH | LOCK_NB) == 0)
    ::fsetxattr(branch.get(), kBranchAttribute, "1", 1, 0);
}

Strings remove_abandoned_branches(const std::string& parent, bool dry_run) {
  constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
  const Fd folder(::open(parent.c_str(), kFlags));
  Strings removed;
  for (const std::string& name : list_folder(folder.get())) {
    if (!name.starts_with("sandhost-")) continue;
    const Fd branch(::openat(folder.get(), name.c_str(), kFlags | O_NOFOLLOW));
    if (!is_abandoned_branch(branch)) continue;
    const std::string path = std::string(parent).append("/").append(name);
    if (!dry_run) remove_cgroup(path);
    if (dry_run || ::access(path.c_str(), F_OK) < 0) removed.push_back(path);
  }
  return removed;
}

}  // namespace sandhost::bundled::local

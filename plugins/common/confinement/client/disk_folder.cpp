#include "common/confinement/client/disk_folder.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include "common/confinement/client/programs.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

// Returns an empty string if the folder will do.
std::string why_unfit(const std::string& folder, FolderNeeds needs) {
  struct stat status{};
  struct statfs space{};
  if (::stat(folder.c_str(), &status) < 0 || !S_ISDIR(status.st_mode) ||
      ::statfs(folder.c_str(), &space) < 0) {
    return "is not a folder";
  }
  if (space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC) return "is in memory";
  if (::access(folder.c_str(), W_OK | X_OK) < 0) return "is not writable";
  if (needs.runs_programs && (space.f_flags & ST_NOEXEC)) return "is mounted noexec";
  if (needs.is_written_by_anyone && !(is_world_readable(folder) && (status.st_mode & S_IWOTH)))
    return "is closed to the user that root's sandboxes run as";
  return {};
}

}  // namespace

std::string choose_disk_folder(const std::string& option, FolderNeeds needs) {
  const std::string tmp = get_env("TMPDIR");
  const Strings candidates =
      option.empty() ? Strings{tmp.empty() ? "/tmp" : tmp, kLastingTmp} : Strings{option};
  Strings problems;
  for (const std::string& folder : candidates) {
    const std::string problem = why_unfit(folder, needs);
    if (problem.empty()) return real_path(folder);
    problems.push_back(std::string(folder).append(" ").append(problem));
  }
  throw plugin::Error(SANDHOST_MISCONFIGURED, "`storage: disk` needs a folder on disk, but " +
                                                  join(problems, " and ") +
                                                  "; name another in the option `storage_folder`");
}

}  // namespace sandhost::bundled::confinement

#include "common/confinement/helper/private_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "common/confinement/helper/plan.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr std::string_view kFolderPrefix = "sandhost-";
constexpr const char* kMarkName = ".sandhost-owner";
constexpr int kFolderFlags = O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

// The mark's words. It begins with the folder's own inode number, so a copy of the folder has none.
enum MarkField : uint8_t { kInode, kUser, kBoot, kPidSpace, kPid, kStartTime, kMarkFields };

std::string or_unknown(const std::string& word) {
  return word.empty() ? "unknown" : word;
}

std::string boot_id() {
  return or_unknown(trimmed(read_file("/proc/sys/kernel/random/boot_id")));
}

std::string pid_space() {
  return or_unknown(read_link("/proc/self/ns/pid"));
}

// Empty if the process has ended.
std::string start_time_of(const std::string& pid) {
  // These count from field 3 of proc(5).
  constexpr size_t kThreads = 17;
  constexpr size_t kStart = 19;
  const std::string line = read_file("/proc/" + pid + "/stat");
  const Strings fields = split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  const bool has_ended = fields.size() <= kStart || (fields[0] == "Z" && fields[kThreads] == "1");
  return has_ended ? "" : fields[kStart];
}

std::string path_of(const Fd& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

// Moves everything in `folder` up into `top` or removes it, and adds what it moved to `pending`. A
// mount point can be neither moved nor removed, so nothing on another mount is reached.
void empty_into(const Fd& top, const Fd& folder, Strings& pending) {
  for (const std::string& name : list_folder(folder.get())) {
    if (&folder == &top && name == kMarkName) continue;
    if (::unlinkat(folder.get(), name.c_str(), 0) == 0) continue;
    const Fd child(::openat(folder.get(), name.c_str(), O_PATH | kFolderFlags));
    struct statx status{};
    if (::statx(child.get(), "", AT_EMPTY_PATH, STATX_INO, &status) < 0 ||
        (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
      continue;
    }
    ::chmod(path_of(child).c_str(), 0700);
    const std::string raised = std::to_string(status.stx_ino);
    if (::renameat(folder.get(), name.c_str(), top.get(), raised.c_str()) == 0)
      pending.push_back(raised);
  }
}

// Moves folders up rather than descending into them, so that no depth is too great. The mark goes
// last, so that a removal which is cut short can be finished by another process.
bool remove_private_folder(const std::string& path, const Fd& top) {
  Strings pending;
  empty_into(top, top, pending);
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    empty_into(top, Fd(::openat(top.get(), name.c_str(), O_RDONLY | kFolderFlags)), pending);
    ::unlinkat(top.get(), name.c_str(), AT_REMOVEDIR);
  }
  if (list_folder(top.get()).size() > 1) return false;
  ::unlinkat(top.get(), kMarkName, 0);
  return ::rmdir(path.c_str()) == 0;
}

// Whether a host of this user's made it. Root's sandboxes run as another user.
bool is_own_folder(const Fd& folder, const Strings& mark) {
  struct stat status{};
  struct stat of_mark{};
  if (mark.size() != kMarkFields || ::fstat(folder.get(), &status) < 0 ||
      ::fstatat(folder.get(), kMarkName, &of_mark, AT_SYMLINK_NOFOLLOW) < 0) {
    return false;
  }
  const uid_t user = ::geteuid();
  const bool is_stranger = status.st_uid > kFirstStranger || status.st_uid == kNobody;
  return mark[kInode] == std::to_string(status.st_ino) && mark[kUser] == std::to_string(user) &&
         of_mark.st_uid == status.st_uid && (status.st_uid == user || (user == 0 && is_stranger));
}

// The lock speaks for a host in another pid namespace, but not for one on another machine.
bool may_be_in_use(const Fd& folder, const Strings& mark) {
  if (::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) return true;
  if (mark[kBoot] != boot_id()) return is_on_network(path_of(folder));
  return mark[kPidSpace] == pid_space() && start_time_of(mark[kPid]) == mark[kStartTime];
}

}  // namespace

std::string describe_owner() {
  return std::to_string(::geteuid()) + " " + boot_id() + " " + pid_space() + " " +
         std::to_string(::getpid()) + " " + or_unknown(start_time_of("self"));
}

PrivateFolder::PrivateFolder(const std::string& parent, const std::string& owner)
    : path_(parent + "/" + std::string(kFolderPrefix) + "XXXXXX") {
  if (!::mkdtemp(path_.data())) fail("cannot make a folder in " + parent);
  folder_.reset(::open(path_.c_str(), O_RDONLY | kFolderFlags));
  struct stat status{};
  if (::fstat(folder_.get(), &status) < 0) {
    ::rmdir(path_.c_str());
    fail("cannot open a folder in " + parent);
  }
  // On a file system with no locks or symlinks the folder goes unmarked, and only this removes it.
  if (TEMP_FAILURE_RETRY(::flock(folder_.get(), LOCK_SH)) == 0) {
    const std::string mark = std::to_string(status.st_ino) + " " + owner;
    std::ignore = ::symlinkat(mark.c_str(), folder_.get(), kMarkName);
  }
}

PrivateFolder::~PrivateFolder() {
  remove_private_folder(path_, folder_);
}

Strings remove_abandoned_folders(const std::string& parent, bool dry_run) {
  const Fd outer(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  Strings removed;
  for (const std::string& name : list_folder(outer.get())) {
    if (!name.starts_with(kFolderPrefix)) continue;
    const Fd folder(::openat(outer.get(), name.c_str(), O_RDONLY | kFolderFlags));
    if (!folder) continue;
    const Strings mark = split(read_link(path_of(folder) + "/" + kMarkName), ' ');
    if (!is_own_folder(folder, mark) || may_be_in_use(folder, mark)) continue;
    const std::string path = std::string(parent).append("/").append(name);
    if (dry_run || remove_private_folder(path, folder)) removed.push_back(path);
  }
  return removed;
}

}  // namespace sandhost::bundled::local

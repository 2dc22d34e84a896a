#include "common/confinement/cleanup/private_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "common/confinement/protocol/users.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/linux/removal.hpp"
#include "posix/portability.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr std::string_view kFolderPrefix = "sandhost-";
constexpr const char* kMarkName = ".sandhost-owner";
constexpr int kFolderFlags = O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

// The mark's text has these fields, separated by spaces. The first is the folder's own inode
// number, so the mark is not valid in a copy of the folder.
enum MarkField : uint8_t { kInode, kUser, kBoot, kPidNamespace, kPid, kStartTime, kMarkFields };

std::string or_unknown(const std::string& word) {
  return word.empty() ? "unknown" : word;
}

std::string boot_id() {
  return or_unknown(trimmed(read_file("/proc/sys/kernel/random/boot_id")));
}

std::string pid_namespace() {
  return or_unknown(read_link("/proc/self/ns/pid"));
}

// Returns an empty string if the process has ended.
std::string start_time_of(const std::string& pid) {
  const auto status = read_process_stat(pid);
  return status && !status->has_exited() ? std::to_string(status->start_tick) : "";
}

// The mark goes last, so that a removal which is cut short can be finished by another process.
bool remove_private_folder(const std::string& path, const Fd& top) {
  empty_folder(top, kMarkName);
  if (list_folder(top.get()).size() > 1) return false;
  ::unlinkat(top.get(), kMarkName, 0);
  return ::rmdir(path.c_str()) == 0;
}

// Returns whether a host of this user's made the folder. Root's sandboxes run as another user, who
// then owns it.
bool is_own_folder(const Fd& folder, const Strings& mark) {
  struct stat status{};
  struct stat mark_status{};
  if (mark.size() != kMarkFields || ::fstat(folder.get(), &status) < 0 ||
      ::fstatat(folder.get(), kMarkName, &mark_status, AT_SYMLINK_NOFOLLOW) < 0) {
    return false;
  }
  const uid_t user = ::geteuid();
  const bool is_sandbox_user = status.st_uid > kUnprivilegedIdBase || status.st_uid == kNobodyId;
  return mark[kInode] == std::to_string(status.st_ino) && mark[kUser] == std::to_string(user) &&
         mark_status.st_uid == status.st_uid &&
         (status.st_uid == user || (user == 0 && is_sandbox_user));
}

// The lock shows a live supervisor in another pid namespace, but not one on another machine.
bool may_be_in_use(const Fd& folder, const Strings& mark) {
  if (::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) return true;
  if (mark[kBoot] != boot_id()) return is_on_network(fd_path(folder.get()));
  return mark[kPidNamespace] == pid_namespace() && start_time_of(mark[kPid]) == mark[kStartTime];
}

}  // namespace

std::string describe_owner() {
  return std::to_string(::geteuid()) + " " + boot_id() + " " + pid_namespace() + " " +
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
  // On a file system with no locks or symlinks the folder goes unmarked, so only the destructor
  // can remove it.
  if (TEMP_FAILURE_RETRY(::flock(folder_.get(), LOCK_SH)) == 0) {
    const std::string mark = std::to_string(status.st_ino) + " " + owner;
    std::ignore = ::symlinkat(mark.c_str(), folder_.get(), kMarkName);
  }
}

PrivateFolder::PrivateFolder(std::string path)
    : path_(std::move(path)),
      folder_(check(::open(path_.c_str(), O_RDONLY | kFolderFlags), path_)) {
  ::flock(folder_.get(), LOCK_SH | LOCK_NB);
}

void PrivateFolder::admit_group(unsigned group) const {
  check(::fchown(folder_.get(), static_cast<uid_t>(-1), group), path_);
  check(::fchmod(folder_.get(), 0710), path_);
}

PrivateFolder::~PrivateFolder() {
  remove_private_folder(path_, folder_);
}

Strings remove_abandoned_folders(const std::string& parent, bool dry_run) {
  const Fd outer = open_folder(parent);
  Strings removed;
  for (const std::string& name : list_folder(outer.get())) {
    if (!name.starts_with(kFolderPrefix)) continue;
    const Fd folder(::openat(outer.get(), name.c_str(), O_RDONLY | kFolderFlags));
    if (!folder) continue;
    const Strings mark = split(read_link(fd_path(folder.get()) + "/" + kMarkName), ' ');
    if (!is_own_folder(folder, mark) || may_be_in_use(folder, mark)) continue;
    const std::string path = std::string(parent).append("/").append(name);
    if (dry_run || remove_private_folder(path, folder)) removed.push_back(path);
  }
  return removed;
}

}  // namespace sandhost::bundled::confinement

#include "common/confinement/client/delegated_unit.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr const char* kLeafName = "sandhost.leaf";
// A process may fork while it is being moved, so its cgroup is listed again, up to this many times.
constexpr int kMaxMovingRounds = 10;
// Any user can lock the folder, so the wait for the lock must have an end.
constexpr int kMaxLockWaitMs = 1000;

bool is_owned_by_this_user(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && status.st_uid == ::geteuid();
}

// A process that has ended counts too, because it is no longer in the way.
bool is_self_or_descendant(const std::string& listed) {
  const auto pid = static_cast<pid_t>(to_number(listed));
  for (pid_t next = pid; next > 0;) {
    if (next == ::getpid()) return true;
    const auto stat = read_process_stat(std::to_string(next));
    if (!stat) return ::getpgid(pid) < 0;
    next = stat->parent;
  }
  return false;
}

Strings processes_in(const std::string& cgroup) {
  return split(read_file(cgroup + "/cgroup.procs"), '\n');
}

void move_processes(const Strings& pids, const std::string& cgroup) {
  for (const std::string& pid : pids) write_kernel_file(AT_FDCWD, cgroup + "/cgroup.procs", pid);
}

// systemd makes .control for commands such as ExecReload=.
bool has_only_the_leaf(const Fd& unit) {
  Strings children = list_folder(unit.get());
  std::erase_if(children, [&](const std::string& name) {
    struct stat status{};
    return name == ".control" || ::fstatat(unit.get(), name.c_str(), &status, 0) < 0 ||
           !S_ISDIR(status.st_mode);
  });
  return children == Strings{kLeafName};
}

}  // namespace

// Each instance keeps itself in init.scope, at the top of its tree.
bool has_systemd_at(const std::string& folder) {
  return ::access((folder + "/init.scope").c_str(), F_OK) == 0;
}

bool is_delegated(const std::string& folder) {
  if (has_systemd_at(folder)) return false;
  for (const char* attribute : {"user.delegate", "trusted.delegate"}) {
    char value = 0;
    if (::getxattr(folder.c_str(), attribute, &value, 1) == 1 && value == '1') return true;
  }
  // Before version 251, systemd's only sign to an ordinary user is that it gives the folder away.
  return ::geteuid() != 0 && is_owned_by_this_user(folder) &&
         !is_owned_by_this_user(folder + "/..");
}

UnitControllers::UnitControllers(std::string folder, const std::string& enabling)
    : folder_(std::move(folder)), lock_(open_folder(folder_)) {
  for (int waited = 0; lock_ && waited < kMaxLockWaitMs; ++waited) {
    if (::flock(lock_.get(), LOCK_SH | LOCK_NB) == 0) break;
    ::usleep(1000);
  }
  for (int round = 0; round < kMaxMovingRounds; ++round) {
    const Strings pids = processes_in(folder_);
    if (pids.empty()) {
      if (write_kernel_file(lock_.get(), "cgroup.subtree_control", enabling)) return;
      continue;
    }
    if (!std::ranges::all_of(pids, is_self_or_descendant)) return;
    if (::mkdirat(lock_.get(), kLeafName, 0755) < 0 && errno != EEXIST) return;
    move_processes(pids, folder_ + "/" + kLeafName);
  }
}

UnitControllers::~UnitControllers() {
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 && has_only_the_leaf(lock_) &&
      write_kernel_file(lock_.get(), "cgroup.subtree_control", "-memory -pids -cpu")) {
    for (int round = 0; round < kMaxMovingRounds; ++round) {
      move_processes(processes_in(folder_ + "/" + kLeafName), folder_);
      if (::unlinkat(lock_.get(), kLeafName, AT_REMOVEDIR) == 0) break;
    }
  }
  // Closing the fd would leave it locked if a fork of the host has a copy.
  ::flock(lock_.get(), LOCK_UN);
}

}  // namespace sandhost::bundled::confinement

#include "landlock/ruleset.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "posix/error.hpp"

namespace sandhost::landlock {
namespace {

// These definitions are newer than the headers of the oldest supported distribution.
constexpr uint64_t kRefer = 1U << 13;
constexpr uint64_t kTruncate = 1U << 14;
constexpr uint64_t kDeviceIoctl = 1U << 15;
constexpr uint64_t kBindAndConnectTcp = 3;
constexpr uint64_t kAbstractSocketsAndSignals = 3;
struct RulesetAttributes {
  uint64_t handled_access_fs;
  uint64_t handled_access_net;
  uint64_t scoped;
};

constexpr uint64_t kRead =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
// The kernel refuses a rule that gives any other right to something that is not a folder.
constexpr uint64_t kFileRights = LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
                                 LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate | kDeviceIoctl;

uint64_t rights_of_abi(uint32_t abi) {
  constexpr uint64_t kFirstAbiRights = kRefer - 1;
  return kFirstAbiRights | (abi >= 2 ? kRefer : 0) | (abi >= 3 ? kTruncate : 0) |
         (abi >= 5 ? kDeviceIoctl : 0);
}

uint64_t rights_of(Access access) {
  switch (access) {
    case Access::list: return LANDLOCK_ACCESS_FS_READ_DIR;
    case Access::read: return kRead;
    case Access::read_and_ioctl: return kRead | kDeviceIoctl;
    case Access::device: return kRead | kFileRights;
    case Access::all: return UINT64_MAX;
  }
  return 0;
}

}  // namespace

uint32_t abi_version() {
  const long abi =
      ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return abi < 0 ? 0 : static_cast<uint32_t>(abi);
}

Ruleset::Ruleset(uint32_t abi, Scope scope) : handled_rights_(rights_of_abi(abi)) {
  const bool denies_ipc = scope == Scope::files_and_ipc;
  const RulesetAttributes attributes{
      .handled_access_fs = handled_rights_,
      .handled_access_net = denies_ipc && abi >= 4 ? kBindAndConnectTcp : 0,
      .scoped = denies_ipc && abi >= 6 ? kAbstractSocketsAndSignals : 0};
  fd_.reset(static_cast<int>(check(
      ::syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0), "Landlock")));
}

bool Ruleset::allow(const std::string& path, Access access) {
  const Fd file(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!file) return false;
  add_rule(file, access, path);
  return true;
}

void Ruleset::allow(const Fd& file, Access access) {
  add_rule(file, access, "Landlock");
}

void Ruleset::add_rule(const Fd& file, Access access, std::string_view subject) {
  struct stat status{};
  check(::fstat(file.get(), &status), subject);
  uint64_t rights = rights_of(access) & handled_rights_;
  if (!S_ISDIR(status.st_mode)) rights &= kFileRights;
  const landlock_path_beneath_attr rule{rights, file.get()};
  check(::syscall(SYS_landlock_add_rule, fd(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0), subject);
}

int restrict_self(int ruleset_fd) {
  return static_cast<int>(::syscall(SYS_landlock_restrict_self, ruleset_fd, 0));
}

void Ruleset::enforce() const {
  check(restrict_self(fd()), "Landlock");
}

}  // namespace sandhost::landlock

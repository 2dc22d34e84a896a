#include "common/confinement/confine/landlock.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

namespace sandhost::bundled::local {
namespace {

// Newer than the headers of the oldest supported distribution.
constexpr uint64_t kRefer = 1U << 13;
constexpr uint64_t kTruncate = 1U << 14;
constexpr uint64_t kDeviceIoctl = 1U << 15;
constexpr uint64_t kBindAndConnectTcp = 3;
constexpr uint64_t kAbstractSocketsAndSignals = 3;
struct RulesetAttributes {
  uint64_t files;
  uint64_t network;
  uint64_t scopes;
};

constexpr uint64_t kRead =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr uint64_t kDevice = kRead | LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate | kDeviceIoctl;

uint64_t file_rights(uint32_t abi) {
  return (kRefer - 1) | (abi >= 2 ? kRefer : 0) | (abi >= 3 ? kTruncate : 0) |
         (abi >= 5 ? kDeviceIoctl : 0);
}

}  // namespace

uint32_t landlock_abi() {
  const long abi =
      ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return abi < 0 ? 0 : static_cast<uint32_t>(abi);
}

Ruleset::Ruleset(uint32_t abi, bool isolated) : handled_(file_rights(abi)) {
  const RulesetAttributes attributes{handled_, isolated && abi >= 4 ? kBindAndConnectTcp : 0,
                                     isolated && abi >= 6 ? kAbstractSocketsAndSignals : 0};
  fd_.reset(static_cast<int>(check(
      ::syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0), "Landlock")));
}

void Ruleset::allow(const std::string& path, Access access) {
  if (const Fd place(::open(path.c_str(), O_PATH | O_CLOEXEC)); place) allow(place, access);
}

void Ruleset::allow(const Fd& place, Access access) {
  uint64_t rights = handled_;
  if (access != Access::all) rights &= access == Access::read ? kRead : kDevice;
  if (access == Access::list) rights = LANDLOCK_ACCESS_FS_READ_DIR;
  struct stat status{};
  check(::fstat(place.get(), &status), "Landlock");
  if (!S_ISDIR(status.st_mode)) rights &= kDevice & ~LANDLOCK_ACCESS_FS_READ_DIR;
  const landlock_path_beneath_attr rule{rights, place.get()};
  check(::syscall(SYS_landlock_add_rule, fd(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0), "Landlock");
}

void Ruleset::enforce() const {
  check(::syscall(SYS_landlock_restrict_self, fd(), 0), "Landlock");
}

}  // namespace sandhost::bundled::local

#include "microvm/disk.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "common/confinement/client/disk_folder.hpp"
#include "common/confinement/client/programs.hpp"
#include "common/run_program.hpp"
#include "posix/error.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"

namespace sandhost::bundled::microvm {
namespace {

// A clone's kernel keeps the size that it saw at boot, so the placeholder is as large as a disk can
// be. QEMU refuses a write beyond the real one.
constexpr off_t kPlaceholderBytes = off_t{1} << 44;
// The file system's own tables take about a sixteenth of a disk, and a small one needs more.
constexpr uint64_t kLeastSpareBytes = uint64_t{8} << 20;
// The features are listed so that this machine's defaults cannot be too new for an image's kernel.
// A disk that dies with its VM needs no journal.
constexpr const char* kFileSystemFeatures =
    "none,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,huge_file,large_file,"
    "sparse_super,uninit_bg";

std::string find_mke2fs() {
  // An ordinary user's PATH may lack the folders of system programs.
  for (const char* name : {"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"}) {
    if (std::string path = confinement::find_program(name, false); !path.empty()) return path;
  }
  throw Error(SANDHOST_MISCONFIGURED,
              "`storage: disk` needs mke2fs; install it (on Debian or Ubuntu: sudo apt-get install "
              "e2fsprogs)");
}

}  // namespace

DiskMaker::DiskMaker(const std::string& folder_option)
    : folder_(confinement::choose_disk_folder(folder_option, {})), mke2fs_(find_mke2fs()) {}

Fd DiskMaker::make(uint64_t bytes, const Deadline& deadline) const {
  const auto size = static_cast<off_t>((bytes + (bytes / 10) + kLeastSpareBytes) / 4096 * 4096);
  Fd disk(::open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  // The space is reserved, because a VM would learn of a full disk only after its write had
  // succeeded.
  if (!disk || (::fallocate(disk.get(), 0, 0, size) < 0 &&
                (errno != EOPNOTSUPP || ::ftruncate(disk.get(), size) < 0))) {
    const std::error_code error(errno, std::generic_category());
    throw Error(error.value() == ENOSPC ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
                "cannot make a disk of " + std::to_string(size >> 20) + "MiB in " + folder_ + ": " +
                    error.message() +
                    "; lower `limits.disk`, or name another folder in the option `storage_folder`");
  }
  const ProgramOutput made = run_program(
      {mke2fs_, "-q", "-F", "-t", "ext4", "-O", kFileSystemFeatures, "-b", "4096", "-i", "4096",
       "-I", "256", "-m", "0", "-E", "nodiscard,lazy_itable_init=1", fd_path(kFirstExtraProgramFd)},
      {}, {}, deadline, {disk.get()});
  if (made.failed) throw Error(SANDHOST_UNAVAILABLE, "cannot format a VM's disk: " + made.err);
  return disk;
}

Fd DiskMaker::make_placeholder() {
  Fd disk = make_memory_file("disk");
  check(::ftruncate(disk.get(), kPlaceholderBytes), "cannot size a snapshot's disk");
  return disk;
}

}  // namespace sandhost::bundled::microvm

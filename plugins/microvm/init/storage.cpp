#include "microvm/init/storage.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>

#include "microvm/init/system.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"

namespace sandhost::bundled::microvm {
namespace {

// The image is read-only, so the disk's top is mounted in /dev for as long as it is needed.
constexpr const char* kDiskTop = "/dev/.disk";

void bind_for_user(const std::string& source, const std::string& target) {
  make_folders(source);
  check(::chown(source.c_str(), kUser, kUser), source);
  bind_mount(source, target);
}

// Some programs write to /var/tmp whatever $TMPDIR says. The image is read-only, so it must have
// that folder.
void show_tmp_as_var_tmp(const std::string& root) {
  const std::string folder = root + "/var/tmp";
  if (struct stat status{}; ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode))
    bind_mount(root + "/tmp", folder);
}

// A file system's own tables make its room hard to foretell. The disk is therefore too large, and a
// file that the code cannot reach takes the excess.
void leave_room_for(uint64_t bytes) {
  struct statvfs space{};
  check(::statvfs(kDiskTop, &space), kDiskTop);
  const uint64_t free = space.f_bavail * space.f_frsize;
  if (free <= bytes) return;
  const std::string path = std::string(kDiskTop) + "/excess";
  const Fd excess(check(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), path));
  check(::fallocate(excess.get(), 0, 0, static_cast<off_t>(free - bytes)), path);
}

}  // namespace

void mount_writable_folders(const std::string& root) {
  mount_at("/writable", "tmpfs", kDataMountFlags, "size=50%,nr_inodes=1m");
  for (const std::string name : {"/workspace", "/tmp", "/dev/shm"})
    bind_for_user("/writable" + name, root + name);
  show_tmp_as_var_tmp(root);
}

bool resize_tmpfs(uint64_t bytes, uint64_t files) {
  const std::string options =
      "size=" + std::to_string(bytes) + ",nr_inodes=" + std::to_string(files);
  return ::mount(nullptr, "/dev/shm", nullptr, MS_REMOUNT | kDataMountFlags, options.c_str()) == 0;
}

void mount_disk(uint64_t bytes) {
  make_folders(kDiskTop);
  if (::mount(wait_for_drive(false).c_str(), kDiskTop, "ext4", kDataMountFlags, "noinit_itable") <
      0) {
    fail(errno == ENODEV ? "`storage: disk` needs ext4, which the image's kernel lacks"
                         : "cannot mount the VM's disk");
  }
  for (const std::string name : {"/workspace", "/tmp"}) bind_for_user(kDiskTop + name, name);
  show_tmp_as_var_tmp("");
  leave_room_for(bytes);
  check(::umount2(kDiskTop, MNT_DETACH), kDiskTop);
  ::rmdir(kDiskTop);
}

}  // namespace sandhost::bundled::microvm

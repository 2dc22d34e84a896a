#include "microvm/init/system.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <functional>

#include "microvm/init/control.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::microvm {
namespace {

// The wait has no limit of its own, because the plugin kills the VM at its deadline.
void wait_until(const std::function<bool()>& condition) {
  while (!condition()) ::poll(nullptr, 0, 2);
}

// The image is read-only, so the symlink needs a mount, which must not hide any of the image's
// files.
void link_to_workspace() {
  const Strings names = list_folder("/mnt");
  const bool has_only_data = names == Strings{"data"} && list_folder("/mnt/data").empty();
  if (::access("/mnt", F_OK) < 0 || (!names.empty() && !has_only_data)) return;
  mount_at("/mnt", "tmpfs", kDataMountFlags, "mode=0755");
  check(::symlink("/workspace", "/mnt/data"), "/mnt/data");
}

}  // namespace

void mount_at(const std::string& target, const char* type, unsigned long flags,
              const char* options) {
  make_folders(target);
  check(::mount(type, target.c_str(), type, flags, options), "cannot mount " + target);
}

void bind_mount(const std::string& source, const std::string& target) {
  make_folders(target);
  check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr),
        "cannot mount " + target);
}

void set_kernel_value(const std::string& path, const std::string& value) {
  if (!write_kernel_file(AT_FDCWD, path, value)) fail("cannot set " + path);
}

void load_drivers() {
  mount_at("/dev", "devtmpfs", MS_NOSUID);
  for (const std::string& name : list_folder("/")) {
    if (!name.ends_with(".ko")) continue;
    const Fd module(check(::open(name.c_str(), O_RDONLY | O_CLOEXEC), name));
    check(::syscall(SYS_finit_module, module.get(), "", 0), "cannot load " + name);
    ::unlink(name.c_str());
  }
}

Fd open_port(int number) {
  Fd port;
  wait_until([&] {
    for (const std::string& name : list_folder("/dev")) {
      if (port || !name.starts_with("vport") || !name.ends_with("p" + std::to_string(number)))
        continue;
      port.reset(::open(("/dev/" + name).c_str(), O_RDWR | O_CLOEXEC));
    }
    pollfd state{port.get(), POLLOUT, 0};
    return port && ::poll(&state, 1, 0) == 1 && !(state.revents & POLLHUP);
  });
  return port;
}

std::string wait_for_drive(bool is_read_only) {
  std::string found;
  wait_until([&] {
    for (const char* path : {"/dev/vda", "/dev/vdb"}) {
      const Fd drive(::open(path, O_RDONLY | O_CLOEXEC));
      int flag = 0;
      if (::ioctl(drive.get(), BLKROGET, &flag) == 0 && (flag != 0) == is_read_only) found = path;
    }
    return !found.empty();
  });
  return found;
}

void mount_image() {
  const std::string top = kImageFolder;
  make_folders(top);
  check(::mount(wait_for_drive(true).c_str(), kImageFolder, "squashfs", MS_RDONLY | kDataMountFlags,
                nullptr),
        "cannot mount the image's root");
  bind_mount("/dev", top + "/dev");
  bind_mount("/sandhost", top + "/.sandhost");
}

void enter_image() {
  check(::chdir(kImageFolder), kImageFolder);
  check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "cannot move the root");
  check(::chroot("."), "chroot");

  mount_at("/proc", "proc", kDataMountFlags);
  mount_at("/sys", "sysfs", kDataMountFlags);
  mount_at("/sys/fs/cgroup", "cgroup2", kDataMountFlags);
  mount_at("/dev/pts", "devpts", MS_NOSUID, "ptmxmode=0666,max=128");
  check(::symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
  for (int fd = 0; const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    check(::symlink(("/proc/self/fd/" + std::to_string(fd++)).c_str(), name), name);
  }
  link_to_workspace();
  check(::chmod("/dev/kmsg", 0600), "/dev/kmsg");
  set_kernel_value("/proc/sys/kernel/hostname", "sandbox");
  set_kernel_value("/proc/sys/kernel/modules_disabled", "1");
  // As on a larger machine, memory runs out when it is used and not when it is asked for.
  set_kernel_value("/proc/sys/vm/overcommit_memory", "1");
  set_kernel_value("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids");
  make_folders(kSandboxCgroup);
}

}  // namespace sandhost::bundled::microvm

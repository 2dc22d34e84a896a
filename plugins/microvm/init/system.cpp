#include "microvm/init/system.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <functional>

#include "microvm/init/control.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr unsigned long kData = MS_NOSUID | MS_NODEV;

void mount_at(const std::string& target, const char* type, unsigned long flags,
              const char* options = nullptr) {
  make_folders(target);
  check(::mount(type, target.c_str(), type, flags, options), "cannot mount " + target);
}

void bind_mount(const std::string& source, const std::string& target) {
  make_folders(target);
  check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr),
        "cannot mount " + target);
}

Strings names_in(const char* folder) {
  Strings names = list_folder(Fd(::open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  std::ranges::sort(names);
  return names;
}

// The plugin's deadline bounds this.
void await(const std::function<bool()>& condition) {
  while (!condition()) ::poll(nullptr, 0, 2);
}

// One tmpfs holds all three, so that the disk limit covers them together.
void mount_writable_folders() {
  mount_at("/writable", "tmpfs", kData, "size=50%,nr_inodes=1m");
  for (const std::string name : {"workspace", "tmp", "dev/shm"}) {
    make_folders("/writable/" + name);
    check(::chown(("/writable/" + name).c_str(), kUser, kUser), name);
    bind_mount("/writable/" + name, "/image/" + name);
  }
}

}  // namespace

void set(const std::string& path, const std::string& value) {
  if (!write_setting(AT_FDCWD, path, value)) fail("cannot set " + path);
}

void load_drivers() {
  mount_at("/dev", "devtmpfs", MS_NOSUID);
  for (const std::string& name : names_in("/")) {
    if (!name.ends_with(".ko")) continue;
    const Fd module(check(::open(name.c_str(), O_RDONLY | O_CLOEXEC), name));
    check(::syscall(SYS_finit_module, module.get(), "", 0), "cannot load " + name);
    ::unlink(name.c_str());
  }
}

Fd open_port(int number) {
  Fd port;
  await([&] {
    for (const std::string& name : names_in("/dev")) {
      if (port || !name.starts_with("vport") || !name.ends_with("p" + std::to_string(number)))
        continue;
      port.reset(::open(("/dev/" + name).c_str(), O_RDWR | O_CLOEXEC));
    }
    pollfd state{port.get(), POLLOUT, 0};
    return port && ::poll(&state, 1, 0) == 1 && !(state.revents & POLLHUP);
  });
  return port;
}

void enter_image() {
  await([] { return ::access("/dev/vda", F_OK) == 0; });
  make_folders("/image");
  check(::mount("/dev/vda", "/image", "squashfs", MS_RDONLY | kData, nullptr),
        "cannot mount the image's root");
  bind_mount("/dev", "/image/dev");
  bind_mount("/sandhost", "/image/.sandhost");
  mount_writable_folders();
  check(::chdir("/image"), "/image");
  check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "cannot move the root");
  check(::chroot("."), "chroot");

  mount_at("/proc", "proc", kData);
  mount_at("/sys", "sysfs", kData);
  mount_at("/sys/fs/cgroup", "cgroup2", kData);
  mount_at("/dev/pts", "devpts", MS_NOSUID, "ptmxmode=0666,max=128");
  check(::symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
  for (int fd = 0; const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    check(::symlink(("/proc/self/fd/" + std::to_string(fd++)).c_str(), name), name);
  }
  check(::chmod("/dev/kmsg", 0600), "/dev/kmsg");
  set("/proc/sys/kernel/hostname", "sandbox");
  set("/proc/sys/kernel/modules_disabled", "1");
  // As on a larger machine, memory runs out when it is used and not when it is asked for.
  set("/proc/sys/vm/overcommit_memory", "1");
  set("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids");
  make_folders(kSandboxCgroup);
}

void limit_disk(uint64_t bytes) {
  const std::string options = "size=" + std::to_string(bytes);
  check(::mount(nullptr, "/workspace", nullptr, MS_REMOUNT | kData, options.c_str()),
        "the disk limit is less than the preloaded modules have written");
}

}  // namespace sandhost::bundled::microvm

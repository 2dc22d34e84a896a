#include "common/confinement/helper/root_filesystem.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>

#include "common/confinement/helper/hidden_paths.hpp"
#include "common/confinement/protocol/etc_files.hpp"
#include "common/confinement/protocol/messages.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"

namespace sandhost::bundled::confinement {
namespace {

// Checks the result of a step that fails only where the machine forbids it.
int check_permitted(int result, const std::string& step) {
  if (result < 0) throw NamespacesDenied("cannot " + step + ": " + std::strerror(errno));
  return result;
}

// Returns the path of `target` in the new root, and makes the folders above it. While the root is
// built it is the working folder, and absolute paths are still the host's.
std::string prepare_path(const std::string& target) {
  make_folders("." + target.substr(0, target.rfind('/')));
  return "." + target;
}

Fd create_file(const std::string& target, mode_t mode) {
  const int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
  return Fd(check(::open(prepare_path(target).c_str(), flags, mode), target));
}

void write_text(const std::string& target, const std::string& text) {
  check(::write(create_file(target, 0644).get(), text.data(), text.size()), target);
}

void copy_in(const std::string& source, const std::string& target, mode_t mode) {
  const Fd from(check(::open(source.c_str(), O_RDONLY | O_CLOEXEC), source));
  const Fd to = create_file(target, mode);
  while (check(::sendfile(to.get(), from.get(), nullptr, size_t{1} << 30), source) > 0) {
  }
  // Python's cached bytecode is good only while its source has the same time.
  struct stat status{};
  check(::fstat(from.get(), &status), source);
  ::futimens(to.get(), std::array{status.st_atim, status.st_mtim}.data());
}

void add_symlink(const std::string& text, const std::string& target) {
  if (::symlink(text.c_str(), prepare_path(target).c_str()) < 0 && errno != EEXIST) fail(target);
}

// The mount gets its attributes before it is attached, so that no later step can write through a
// read-only one to the host.
void bind_with(uint64_t attributes, const std::string& source, const std::string& target) {
  const std::string subject = "cannot mount " + source + " at " + target;
  const Fd tree(check(
      ::open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE),
      subject));
  struct stat status{};
  check(::fstat(tree.get(), &status), subject);
  mount_attr flags{.attr_set = attributes | MOUNT_ATTR_NOSUID};
  if (!S_ISCHR(status.st_mode)) flags.attr_set |= MOUNT_ATTR_NODEV;
  check(::mount_setattr(tree.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &flags, sizeof flags),
        subject);
  const std::string place = prepare_path(target);
  if (S_ISDIR(status.st_mode)) {
    make_folders(place);
  } else if (::mknod(place.c_str(), S_IFREG | 0644, 0) < 0 && errno != EEXIST) {
    fail(subject);
  }
  check(::move_mount(tree.get(), "", AT_FDCWD, place.c_str(), MOVE_MOUNT_F_EMPTY_PATH), subject);
}

void bind_read_only(const std::string& source, const std::string& target) {
  bind_with(MOUNT_ATTR_RDONLY, source, target);
}

// Covers a folder that is already in the root with a tmpfs that lacks its hidden entries.
void cover_hidden(const std::string& source, const std::string& target, const HiddenPaths& hidden) {
  const std::string place = "." + target;
  const std::string subject = "cannot hide a package in " + source;
  check(::mount("tmpfs", place.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755"), subject);
  for (const std::string& path : hidden.shown_in(source)) {
    const std::string within = target + path.substr(source.size());
    if (const std::string text = read_link(path); !text.empty()) {
      add_symlink(text, within);
    } else if (::access(path.c_str(), F_OK) == 0) {
      bind_read_only(path, within);
    }
  }
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  check(::mount_setattr(AT_FDCWD, place.c_str(), 0, &read_only, sizeof read_only), subject);
}

void bind_all_but_hidden(const RootEntry& entry, const HelperConfig& config) {
  bind_read_only(entry.source, entry.target);
  if (config.hidden_paths.empty()) return;
  const HiddenPaths hidden(config.hidden_paths);
  const std::string top = real_path(entry.source);
  for (const std::string& folder : hidden.folders_within(top)) {
    const std::string target = entry.target + folder.substr(top.size());
    // The folder is missing if it lies inside another hidden folder.
    if (::access(("." + target).c_str(), F_OK) == 0) cover_hidden(folder, target, hidden);
  }
}

// A bind mount is quicker than a copy, but keeps permissions that may shut the sandbox's user out.
void add_program(const std::string& source, const std::string& target) {
  struct stat status{};
  const bool is_world_executable =
      ::stat(source.c_str(), &status) == 0 && (status.st_mode & 0555) == 0555;
  is_world_executable ? bind_read_only(source, target) : copy_in(source, target, 0755);
}

void add_devices() {
  for (const char* folder : {"./dev", "./dev/pts", "./dev/shm"}) make_folders(folder);
  for (const std::string name : {"null", "zero", "full", "random", "urandom", "tty"}) {
    if (::access(("/dev/" + name).c_str(), F_OK) == 0)
      bind_read_only("/dev/" + name, "/dev/" + name);
  }
  add_symlink("pts/ptmx", "/dev/ptmx");
  add_symlink("/proc/self/fd", "/dev/fd");
  add_symlink("/proc/self/fd/0", "/dev/stdin");
  add_symlink("/proc/self/fd/1", "/dev/stdout");
  add_symlink("/proc/self/fd/2", "/dev/stderr");
}

void add_own_files(const HelperConfig& config) {
  make_folders("." + config.workspace);
  // A mount at /etc would cover these files.
  if (std::ranges::count(config.entries, "/etc", &RootEntry::target) == 0) {
    add_symlink("/proc/self/mounts", "/etc/mtab");
    for (const auto& [path, content] : own_etc_files()) write_text(path, content);
  }
  add_program(config.guest, kGuestPath);
  if (!config.fork_library.empty()) add_program(config.fork_library, kForkLibraryPath);
  if (!config.storage.empty()) bind_with(0, config.storage, kStoragePath);
}

}  // namespace

void begin_root() {
  check_permitted(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr),
                  "make mounts private");
  const Fd settings(check_permitted(::fsopen("tmpfs", FSOPEN_CLOEXEC), "make a tmpfs"));
  check(::fsconfig(settings.get(), FSCONFIG_SET_STRING, "mode", "0755", 0), "tmpfs");
  check_permitted(::fsconfig(settings.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0),
                  "make a tmpfs");
  const Fd root(check_permitted(
      ::fsmount(settings.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV),
      "mount a tmpfs"));
  check_permitted(::move_mount(root.get(), "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH),
                  "mount a tmpfs");
  check(::fchdir(root.get()), "the new root");

  for (const std::string folder : {"/proc", "/tmp", kCgroupPath}) make_folders("." + folder);
  add_devices();
  // The kernel gives a sandbox its own /proc only if a complete /proc is already mounted.
  check_permitted(::mount("proc", "./proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
                  "mount /proc");
}

void enter_root(const HelperConfig& config) {
  add_own_files(config);
  for (const RootEntry& each : config.entries) {
    switch (each.kind) {
      case RootEntry::Kind::bind: bind_all_but_hidden(each, config); break;
      case RootEntry::Kind::copy: copy_in(each.source, each.target, 0644); break;
      case RootEntry::Kind::symlink: add_symlink(each.source, each.target); break;
    }
  }
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  check(::mount_setattr(AT_FDCWD, "", AT_EMPTY_PATH, &read_only, sizeof read_only), "the new root");
  check_permitted(static_cast<int>(::syscall(SYS_pivot_root, ".", ".")), "change the root");
  check(::umount2(".", MNT_DETACH), "cannot leave the host's root");
  check(::chdir("/"), "the new root");
}

}  // namespace sandhost::bundled::confinement

#include "local/etc/snapshot.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <utility>

#include "common/confinement/protocol/etc_files.hpp"
#include "local/etc/package_records.hpp"
#include "local/etc/selection.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;
using confinement::RootEntry;

// Raise this whenever the same machine should give another snapshot.
constexpr int kSnapshotRevision = 1;
// Hosts whose mounts differ have different snapshots, and must not keep removing each other's.
constexpr std::chrono::hours kSnapshotGrace{1};

// Debian's launcher of Chromium runs each file in this folder.
constexpr const char* kChromiumSettings = "/etc/chromium.d";
constexpr const char* kChromiumFlags =
    "# Chromium's own sandbox needs namespaces, which code in a sandbox cannot make.\n"
    "export CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --no-sandbox\"\n";

// Makes the folder if its parent is this user's or is shared. Returns whether only this user can
// change it, since whoever can decides what sandboxes see.
bool make_own_folder(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) < 0) {
    const fs::path parent = path.parent_path();
    const bool is_shared = ::stat(parent.c_str(), &status) == 0 && (status.st_mode & S_ISVTX);
    if (!is_shared && (status.st_ino == 0 || status.st_uid != ::geteuid())) return false;
    ::mkdir(path.c_str(), 0700);
  }
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

std::string choose_snapshots_folder() {
  const std::string named = get_env("XDG_CACHE_HOME");
  const std::string cache = named.starts_with('/') ? named : get_env("HOME") + "/.cache";
  std::string usual = cache + "/sandhost/etc";
  if (cache.starts_with('/') && cache != "/.cache") {
    // These two folders are not only for snapshots, so they may be symlinks or a group's.
    make_own_folder(cache);
    make_own_folder(cache + "/sandhost");
    if (make_own_folder(usual) && ::access(usual.c_str(), W_OK) == 0) return usual;
  }
  for (const char* shared : {"/var/tmp", "/tmp"}) {
    std::string path = shared + ("/.sandhost-etc-" + std::to_string(::geteuid()));
    if (make_own_folder(path) && ::access(path.c_str(), W_OK) == 0) return path;
  }
  throw std::runtime_error("cannot write to " + usual +
                           "; set XDG_CACHE_HOME to a folder of this user's");
}

std::string name_of_snapshot(const Strings& inputs, const std::vector<RootEntry>& mounts) {
  // A snapshot is not flushed to disk, so one from before a crash could be incomplete.
  std::string key = SANDHOST_VERSION + std::to_string(kSnapshotRevision) +
                    read_file("/proc/sys/kernel/random/boot_id");
  for (const std::string& path : inputs) {
    const FileStatus status = file_status(path);
    key += join({path, std::to_string(status.inode), std::to_string(status.changed), "\n"}, " ");
  }
  for (const RootEntry& mount : mounts) {
    key += join({mount.target, file_status(mount.source).is_folder ? "folder" : "", "\n"}, " ");
  }
  return std::to_string(std::hash<std::string>()(key));
}

// The sandbox's user is not the owner, so the modes must not depend on the caller's umask.
void make_public_folders(const fs::path& path) {
  if (fs::exists(fs::symlink_status(path))) return;
  make_public_folders(path.parent_path());
  check(::mkdir(path.c_str(), 0755), path.string());
  check(::chmod(path.c_str(), 0755), path.string());
}

// An item is left out if an earlier one has its path, or has a symlink or a file above it.
void write_item(const std::string& top, const EtcItem& item) {
  const fs::path path = top + item.path;
  for (fs::path each = path; each != top; each = each.parent_path()) {
    const fs::file_status status = fs::symlink_status(each);
    if (fs::exists(status) && (each == path || !fs::is_directory(status))) return;
  }
  make_public_folders(item.kind == EtcKind::folder ? path : path.parent_path());
  if (item.kind == EtcKind::folder) return;
  if (item.kind == EtcKind::symlink) return fs::create_symlink(item.content, path);
  const Fd file(
      check(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), path.string()));
  write_all(file.get(), item.content, path.string());
  check(::fchmod(file.get(), item.kind == EtcKind::program ? 0755 : 0644), path.string());
  // Python's cached bytecode is good only while its source has the same time.
  std::error_code gone;
  if (item.changed) fs::last_write_time(path, fs::last_write_time(item.path, gone), gone);
}

void write_snapshot(const std::string& top, const std::vector<RootEntry>& mounts) {
  for (const RootEntry& mount : mounts) {
    if (mount.kind == RootEntry::Kind::symlink) {
      write_item(top, {EtcKind::symlink, mount.target, mount.source});
    } else {
      const bool is_folder = file_status(mount.source).is_folder;
      write_item(top, {is_folder ? EtcKind::folder : EtcKind::file, mount.target});
    }
  }
  for (const auto& [path, content] : confinement::own_etc_files())
    write_item(top, {EtcKind::file, path, content});
  write_item(top, {EtcKind::symlink, "/etc/mtab", "/proc/self/mounts"});
  confinement::EtcManifest manifest;
  for (const EtcItem& item : select_etc()) {
    write_item(top, item);
    if (item.changed) manifest.files.emplace_back(item.path, item.changed);
  }
  // Some of OpenSSL's commands need the file to exist, and all can do with its defaults.
  write_item(top, {EtcKind::file, kOpenSslConfig});
  if (fs::is_directory(top + kChromiumSettings))
    write_item(top, {EtcKind::file, kChromiumSettings + std::string("/sandhost"), kChromiumFlags});
  write_item(top, {EtcKind::file, "/manifest", manifest.encode()});
}

bool lock_if_complete(EtcSnapshot& snapshot) {
  snapshot.lock = open_folder(snapshot.folder);
  if (!snapshot.lock) return false;
  ::flock(snapshot.lock.get(), LOCK_SH | LOCK_NB);
  return fs::exists(snapshot.manifest()) && fs::exists(snapshot.tree() + "/passwd");
}

void remove_unused_snapshots(const fs::path& folder) {
  std::error_code failed;
  for (const std::string& name : list_folder(folder)) {
    const fs::path path = folder / name;
    const Fd lock = open_folder(path);
    const auto age = fs::file_time_type::clock::now() - fs::last_write_time(path, failed);
    if (failed || age < kSnapshotGrace || ::flock(lock.get(), LOCK_EX | LOCK_NB) < 0) continue;
    // Without its manifest the snapshot counts as incomplete, so no host starts to use it.
    fs::remove(path / "manifest", failed);
    fs::remove_all(path, failed);
  }
}

// Removes a folder when it is destroyed, unless the folder has been renamed.
struct DraftFolder {
  explicit DraftFolder(const std::string& parent) : path(parent + "/draft-XXXXXX") {
    if (!::mkdtemp(path.data())) fail(parent);
  }
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  std::string path;
};

}  // namespace

Strings etc_snapshot_inputs() {
  Strings inputs = essential_etc_paths();
  inputs.insert(inputs.end(), {kOpenSslConfig, "/etc/ssl/certs/ca-certificates.crt",
                               "/etc/pki/tls/certs/ca-bundle.crt", "/etc/crypto-policies/config"});
  for (const PackageManager& manager : package_managers()) inputs.emplace_back(manager.database);
  std::erase_if(inputs, [](const std::string& path) { return ::access(path.c_str(), F_OK) < 0; });
  return inputs;
}

EtcSnapshot open_etc_snapshot(const Strings& inputs, const std::vector<RootEntry>& mounts) {
  const std::string parent = choose_snapshots_folder();
  EtcSnapshot snapshot{.folder = parent + "/" + name_of_snapshot(inputs, mounts)};
  if (lock_if_complete(snapshot)) return snapshot;
  std::error_code ignored;
  if (snapshot.lock) fs::remove_all(snapshot.folder, ignored);
  remove_unused_snapshots(parent);
  const DraftFolder draft(parent);
  write_snapshot(draft.path, mounts);
  // This fails if another host has been quicker, and that host's snapshot is then as good.
  fs::rename(draft.path, snapshot.folder, ignored);
  if (!lock_if_complete(snapshot)) throw std::runtime_error("cannot make " + snapshot.folder);
  return snapshot;
}

}  // namespace sandhost::bundled::local

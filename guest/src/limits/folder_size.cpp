#include "limits/folder_size.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "posix/fd.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr uint64_t kUnboundedFiles = uint64_t{1} << 44;
constexpr uint64_t kStatBlockBytes = 512;

// Accumulates the totals of one walk.
class SizeWalk {
 public:
  SizeWalk(const FolderIds& skipped, bool wants_bytes)
      : skipped_(skipped), wants_bytes_(wants_bytes) {}

  FolderSize of(const std::string& path) {
    add(AT_FDCWD, path.c_str(), 0);
    return {std::min(size_.bytes, kUnboundedBytes), size_.files};
  }

 private:
  void add(int parent, const char* name, size_t depth) {
    struct statx status{};
    if (::statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &status) < 0) return;
    const bool is_folder = S_ISDIR(status.stx_mode);
    const bool is_mount = depth > 0 && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    const Fd place(is_folder || is_mount ? ::openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)
                                         : -1);
    struct statfs mount{};
    if (is_mount && ::fstatfs(place.get(), &mount) == 0 && (mount.f_flags & ST_RDONLY)) return;
    const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
    if (depth > 0 && is_folder && skipped_.contains({device, status.stx_ino})) return;

    const uint64_t bytes = std::max<uint64_t>(status.stx_blocks, 1) * kStatBlockBytes;
    size_.bytes += is_folder ? bytes : bytes / std::max<uint32_t>(status.stx_nlink, 1);
    ++size_.files;
    if (!is_folder) return;
    if (depth > 2 * protocol::kMaxPathDepth) {
      size_ = {kUnboundedBytes, kUnboundedFiles};
      return;
    }
    const bool is_unreadable = (status.stx_mode & 0500) != 0500;
    if (is_unreadable) ::chmod(fd_path(place.get()).c_str(), status.stx_mode | 0500);
    const Fd folder(::openat(place.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    for (const std::string& child : children_to_visit(folder))
      add(folder.get(), child.c_str(), depth + 1);
    if (is_unreadable) ::chmod(fd_path(place.get()).c_str(), status.stx_mode);
  }

  // Counts at once each entry that needs no closer look, and returns the others.
  Strings children_to_visit(const Fd& folder) {
    Strings names;
    for (ssize_t count = 0;
         (count = ::getdents64(folder.get(), buffer_.data(), buffer_.size())) > 0;) {
      for (ssize_t at = 0; at < count;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer_.data() + at);
        at += entry->d_reclen;
        const std::string_view name = entry->d_name;
        if (name == "." || name == "..") continue;
        if (wants_bytes_ || entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) {
          names.emplace_back(name);
        } else {
          ++size_.files;
        }
      }
    }
    return names;
  }

  const FolderIds& skipped_;
  bool wants_bytes_;
  std::vector<char> buffer_ = std::vector<char>(16384);
  FolderSize size_;
};

}  // namespace

FolderSize size_of_folder(const std::string& path, const FolderIds& skipped) {
  return SizeWalk(skipped, true).of(path);
}

uint64_t count_files_in(const std::string& path) {
  const FolderIds none;
  return SizeWalk(none, false).of(path).files;
}

}  // namespace sandhost::guest

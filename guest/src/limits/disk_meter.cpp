#include "limits/disk_meter.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <iterator>
#include <set>
#include <utility>

#include "posix/fd.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "procfs/process_table.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

// Identifies folders by their device and inode numbers.
using FolderIds = std::set<std::pair<dev_t, ino_t>>;

// An image can hold many files, so it is walked only once its file system has changed by this much.
constexpr int64_t kImageWalkStepBytes = int64_t{1} << 20;

// Returns the space that `name` and everything below it take. Unlike a TreeWalker, this must leave
// nothing out. It opens a folder that the code has made unreadable, and it counts a folder that is
// too deep to enter as unbounded.
uint64_t bytes_under(int parent, const std::string& name, const FolderIds& skipped = {},
                     size_t depth = 0) {
  constexpr uint64_t kUnbounded = uint64_t{1} << 54;
  const Fd place(::openat(parent, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (::fstat(place.get(), &status) < 0) return 0;
  uint64_t total = static_cast<uint64_t>(std::max<blkcnt_t>(status.st_blocks, 1)) * 512;
  if (!S_ISDIR(status.st_mode)) return total / std::max<nlink_t>(status.st_nlink, 1);
  if (depth > 0 && skipped.contains({status.st_dev, status.st_ino})) return 0;
  if (depth > 2 * protocol::kMaxPathDepth) return kUnbounded;
  const std::string self = fd_path(place.get());
  const bool is_unreadable = (status.st_mode & 0500) != 0500;
  if (is_unreadable) ::chmod(self.c_str(), status.st_mode | 0500);
  const Fd folder(::openat(place.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const std::string& child : list_folder(folder.get())) {
    total = std::min(total + bytes_under(folder.get(), child, skipped, depth + 1), kUnbounded);
  }
  if (is_unreadable) ::chmod(self.c_str(), status.st_mode);
  return total;
}

uint64_t bytes_in_use(const struct statfs& space) {
  return (space.f_blocks - space.f_bfree) * static_cast<uint64_t>(space.f_bsize);
}

int64_t use_of_file_systems(const Strings& folders) {
  uint64_t used = 0;
  uint64_t last_size = 0;
  for (const std::string& folder : folders) {
    struct statfs space{};
    ::statfs(folder.c_str(), &space);
    // The folders are usually on one file system, which must count once.
    if (std::exchange(last_size, space.f_blocks) != space.f_blocks) used += bytes_in_use(space);
  }
  return static_cast<int64_t>(used);
}

}  // namespace

std::optional<TmpfsUsage> dedicated_tmpfs_usage(const std::string& folder) {
  struct statfs space{};
  struct stat own{};
  struct stat parent{};
  if (::statfs(folder.c_str(), &space) < 0 || space.f_type != TMPFS_MAGIC ||
      ::stat(folder.c_str(), &own) < 0 || ::stat((folder + "/..").c_str(), &parent) < 0 ||
      (own.st_dev == parent.st_dev && folder != "/")) {
    return std::nullopt;
  }
  return TmpfsUsage{own.st_dev, bytes_in_use(space), space.f_files - space.f_ffree};
}

DiskMeter::DiskMeter(Strings folders, Strings image_folders)
    : folders_(std::move(folders)),
      image_folders_(std::move(image_folders)),
      image_bytes_at_start_(walk_image_folders()) {}

void DiskMeter::start() {
  hidden_.start_at(use_of_file_systems(folders_) - static_cast<int64_t>(walked_bytes_));
}

// The folders may lie within each other, and each file must count once.
uint64_t DiskMeter::walk_image_folders() const {
  if (image_folders_.empty()) return 0;
  FolderIds tops;
  const auto is_new = [&](const std::string& folder) {
    struct stat status{};
    return ::stat(folder.c_str(), &status) == 0 &&
           tops.emplace(status.st_dev, status.st_ino).second;
  };
  for (const std::string& folder : folders_) is_new(folder);
  Strings distinct;
  std::ranges::copy_if(image_folders_, std::back_inserter(distinct), is_new);
  uint64_t total = 0;
  for (const std::string& folder : distinct) total += bytes_under(AT_FDCWD, folder, tops);
  return total;
}

uint64_t DiskMeter::image_growth() {
  const int64_t use = use_of_file_systems(image_folders_);
  if (std::abs(use - use_at_image_walk_) >= kImageWalkStepBytes) {
    use_at_image_walk_ = use;
    image_growth_ = std::max(walk_image_folders(), image_bytes_at_start_) - image_bytes_at_start_;
  }
  return image_growth_;
}

uint64_t DiskMeter::measure() {
  uint64_t on_tmpfs = 0;
  walked_bytes_ = 0;
  walked_folders_.clear();
  for (const std::string& folder : folders_) {
    if (const std::optional<TmpfsUsage> known = dedicated_tmpfs_usage(folder)) {
      on_tmpfs += known->data_bytes;
    } else {
      walked_bytes_ += bytes_under(AT_FDCWD, folder);
      walked_folders_.push_back(folder);
    }
  }
  return on_tmpfs + walked_bytes_ + image_growth() + deleted_bytes_;
}

uint64_t DiskMeter::measure_with_deleted(OpenFileScanner& scanner) {
  // The scan comes before the walk. A file that is deleted in between is then missed once, whereas
  // the other order would count it twice.
  const bool needs_scan =
      !image_folders_.empty() || !std::ranges::all_of(folders_, [](const std::string& folder) {
        return dedicated_tmpfs_usage(folder).has_value();
      });
  deleted_bytes_ = 0;
  if (!needs_scan) return measure();
  const OpenFiles& files = scanner.scan(descendants());
  const int64_t use_before = use_of_file_systems(folders_);
  const uint64_t named_bytes = measure();

  HiddenUsageEstimator::Extents hidden = files.deleted_mappings;
  if (files.in_flight > 0 || !files.unreadable.empty())
    hidden[0] = HiddenUsageEstimator::kUnknownExtent;
  const int64_t unexplained =
      std::min(use_before, use_of_file_systems(folders_)) -
      static_cast<int64_t>(walked_bytes_ + image_growth_ + files.deleted_bytes);
  deleted_bytes_ = files.deleted_bytes + hidden_.estimate(hidden, unexplained, UINT64_MAX);
  return named_bytes + deleted_bytes_;
}

uint64_t DiskMeter::bytes_on_shared_tmpfs() const {
  struct statfs space{};
  const bool is_tmpfs = !walked_folders_.empty() &&
                        ::statfs(walked_folders_[0].c_str(), &space) == 0 &&
                        space.f_type == TMPFS_MAGIC;
  return is_tmpfs ? walked_bytes_ + deleted_bytes_ : 0;
}

}  // namespace sandhost::guest

#include "limits/disk_meter.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "limits/pacing.hpp"

namespace sandhost::guest {
namespace {

// An image can hold many files, so it is walked only once its file system has changed by this much.
constexpr int64_t kImageWalkStepBytes = int64_t{1} << 20;
constexpr uint64_t kFilesInQuickWalk = 256;
constexpr std::chrono::milliseconds kRecountInterval{200};

FolderSize use_of_file_system(const struct statfs& space) {
  return {(space.f_blocks - space.f_bfree) * static_cast<uint64_t>(space.f_bsize),
          space.f_files - std::min(space.f_files, space.f_ffree)};
}

int64_t use_of_file_systems(const Strings& folders) {
  uint64_t used = 0;
  uint64_t last_size = 0;
  for (const std::string& folder : folders) {
    struct statfs space{};
    ::statfs(folder.c_str(), &space);
    // The folders are usually on one file system, which must count once.
    if (std::exchange(last_size, space.f_blocks) != space.f_blocks)
      used += use_of_file_system(space).bytes;
  }
  return static_cast<int64_t>(used);
}

}  // namespace

DiskMeter::DiskMeter(const GuestOptions& options, Strings folders)
    : options_(options),
      folders_(std::move(folders)),
      image_bytes_at_start_(walk_image_folders()) {}

void DiskMeter::start() {
  tmpfs_ = find_own_tmpfs(with_usual_tmpfs_folders(folders_, options_));
  for (const std::string& folder : folders_) {
    struct stat status{};
    struct statfs space{};
    ::stat(folder.c_str(), &status);
    ::statfs(folder.c_str(), &space);
    const bool is_in_memory = space.f_type == TMPFS_MAGIC || options_.storage == "memory";
    if (&folder == folders_.data()) is_workspace_in_memory_ = is_in_memory;
    if (!options_.watch_disk || std::ranges::count(tmpfs_, status.st_dev, &OwnTmpfs::device) > 0)
      continue;
    if (walked_folders_.empty()) is_walk_in_memory_ = is_in_memory;
    walked_folders_.push_back(folder);
  }
  note_gain(false);
  if (options_.watch_disk) hidden_.start_at(use_of_file_systems(walked_folders_));
}

// The folders may lie within each other, and each file must count once.
uint64_t DiskMeter::walk_image_folders() const {
  if (options_.image_folders.empty()) return 0;
  FolderIds tops;
  const auto is_new = [&](const std::string& folder) {
    struct stat status{};
    return ::stat(folder.c_str(), &status) == 0 &&
           tops.emplace(status.st_dev, status.st_ino).second;
  };
  for (const std::string& folder : folders_) is_new(folder);
  Strings distinct;
  std::ranges::copy_if(options_.image_folders, std::back_inserter(distinct), is_new);
  uint64_t total = 0;
  for (const std::string& folder : distinct) total += size_of_folder(folder, tops).bytes;
  return total;
}

void DiskMeter::update_image_growth() {
  const int64_t use = use_of_file_systems(options_.image_folders);
  if (std::abs(use - use_at_image_walk_) < kImageWalkStepBytes) return;
  use_at_image_walk_ = use;
  image_growth_ = std::max(walk_image_folders(), image_bytes_at_start_) - image_bytes_at_start_;
}

Strings DiskMeter::all_walked_folders() const {
  Strings all = walked_folders_;
  all.insert(all.end(), options_.image_folders.begin(), options_.image_folders.end());
  return all;
}

// A file system that holds two of the folders counts twice, which only makes an estimate higher.
FolderSize DiskMeter::use_of_walked_file_systems() const {
  FolderSize use;
  for (const std::string& folder : all_walked_folders()) {
    struct statfs space{};
    ::statfs(folder.c_str(), &space);
    use += use_of_file_system(space);
  }
  return use;
}

FileUsage DiskMeter::total() {
  const uint64_t walked_bytes =
      walked_.bytes + deleted_bytes_ + gained_.bytes + (gained_.files * kInodeBytes);
  FileUsage usage{.disk_bytes = walked_bytes + image_growth_};
  if (is_walk_in_memory_) {
    usage.memory_bytes = walked_bytes;
    usage.memory_files = walked_.files + gained_.files;
  }
  for (OwnTmpfs& tmpfs : tmpfs_) {
    refresh_usage(tmpfs);
    if (std::ranges::count(folders_, tmpfs.folder) > 0) usage.disk_bytes += tmpfs.data_bytes;
    usage.memory_bytes += tmpfs.data_bytes;
    usage.memory_files += tmpfs.files;
  }
  return usage;
}

FileUsage DiskMeter::measure() {
  note_gain(true);
  walked_ = {};
  for (const std::string& folder : walked_folders_) walked_ += size_of_folder(folder);
  // A walk that was cut short cannot show growth, so the file systems' own gain must go on showing
  // it.
  if (walked_.bytes < kUnboundedBytes) gained_ = {};
  update_image_growth();
  return total();
}

FileUsage DiskMeter::measure_with_deleted(OpenFileScanner& scanner,
                                          const std::vector<ProcessInfo>& processes) {
  if (walked_folders_.empty() && options_.image_folders.empty()) return measure();
  // The scan comes before the walk. A file that is deleted in between is then missed once, whereas
  // the other order would count it twice.
  const OpenFiles& files = scanner.scan(processes);
  const int64_t use_before = use_of_file_systems(walked_folders_);
  measure();

  HiddenUsageEstimator::Extents hidden = files.deleted_mappings;
  if (files.in_flight > 0 || !files.unreadable.empty())
    hidden[0] = HiddenUsageEstimator::kUnknownExtent;
  const int64_t unexplained =
      std::min(use_before, use_of_file_systems(walked_folders_)) -
      static_cast<int64_t>(walked_.bytes + image_growth_ + files.deleted_bytes);
  deleted_bytes_ = files.deleted_bytes + hidden_.estimate(hidden, unexplained, UINT64_MAX);
  return total();
}

void DiskMeter::note_gain(bool has_written) {
  const FolderSize before = std::exchange(last_use_, use_of_walked_file_systems());
  if (has_written) {
    gained_ += {last_use_.bytes - std::min(last_use_.bytes, before.bytes),
                last_use_.files - std::min(last_use_.files, before.files)};
  }
}

FileUsage DiskMeter::estimate(bool has_written) {
  note_gain(has_written);
  return total();
}

void DiskMeter::count_unreported_files(bool is_urgent) {
  const auto began = Clock::now();
  if (!is_urgent && began < recount_due_) return;
  for (OwnTmpfs& tmpfs : tmpfs_) {
    if (!refresh_usage(tmpfs)) tmpfs.files = count_files_in(tmpfs.folder);
  }
  recount_due_ = next_turn(kRecountInterval, began);
}

bool DiskMeter::is_slow() const {
  return walked_.files > kFilesInQuickWalk;
}

uint64_t DiskMeter::bytes_on_shared_tmpfs() const {
  return is_walk_in_memory_ ? walked_.bytes + deleted_bytes_ : 0;
}

}  // namespace sandhost::guest

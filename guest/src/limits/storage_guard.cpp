#include "limits/storage_guard.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include <sandhost/error_code.hpp>
#include <sandhost/file_room.hpp>

#include "base/error.hpp"
#include "limits/memory_meter.hpp"
#include "limits/pacing.hpp"

namespace sandhost::guest {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20;
// A cgroup that has no memory limit shows one of at least this size.
constexpr uint64_t kNoMemoryLimit = uint64_t{1} << 60;
// While an estimate shows room, a slow walk takes at most one part in this many of the time.
constexpr int kSlowWalkSpacing = 20;

int64_t room_left(uint64_t limit, uint64_t used) {
  return static_cast<int64_t>(std::min(limit, kNoMemoryLimit)) - static_cast<int64_t>(used);
}

std::string size_text(uint64_t bytes) {
  const bool is_large = bytes >= 10 * kMiB || bytes % kMiB == 0;
  return std::to_string(bytes >> (is_large ? 20 : 10)) + (is_large ? "MiB" : "KiB");
}

// A file system refuses a write when it has a few blocks left, if the write needs more.
bool is_full(const std::string& folder) {
  struct statfs space{};
  ::statfs(folder.c_str(), &space);
  const bool lacks_blocks = space.f_bavail <= std::min<uint64_t>(space.f_blocks / 64, 256);
  return (space.f_blocks > 0 && lacks_blocks) || (space.f_files > 0 && space.f_ffree == 0);
}

}  // namespace

StorageGuard::StorageGuard(const GuestOptions& options, Strings folders, OpenFileScanner& scanner,
                           const ThrashDetector& cgroup)
    : options_(options), scanner_(scanner), cgroup_(cgroup), meter_(options, std::move(folders)) {}

// This is put off until it is needed, because a microVM gets its limits and its disk only after the
// guest has started.
void StorageGuard::start() {
  if (std::exchange(has_started_, true)) return;
  meter_.start();
  scanner_.count_deleted_files_in(meter_.all_walked_folders());
  if (!meter_.uses_memory()) return;
  memory_limit_ = options_.watch_memory ? options_.watch_memory : cgroup_.limit();
  if (memory_limit_ >= kNoMemoryLimit) memory_limit_ = 0;
}

// The baseline of --watch-disk would go stale while the sandbox waits.
void StorageGuard::warm_up() {
  if (!options_.watch_disk) start();
}

void StorageGuard::start_watching() {
  // Without --watch-disk nothing needs a baseline, and a short run is spared the cost of one.
  if (options_.watch_disk) start();
  may_have_written_ = true;
  if (due_ == kNever) due_ = Clock::now() + kShortestCheckInterval * options_.slowdown();
  if (!brake_.is_applied()) return;
  // Each release lets another burst through, so the bursts must not add up without end.
  const Reading reading = judge(measure_between_checks());
  if (reading.is_dangerous) return;
  // What the last job wrote after its last check must not stop this one, which may be cleaning up.
  level_ = reading.level;
  brake_.release();
}

// A check that fell due while the sandbox was idle must not delay the start of a job.
void StorageGuard::set_busy(bool is_busy) {
  if (is_busy && due() == kNever) due_ = std::max(due_, Clock::now() + kShortestCheckInterval);
  is_busy_ = is_busy;
}

// Without --watch-disk the kernel bounds the files, so an idle sandbox is left alone.
Clock::time_point StorageGuard::due() const {
  return is_busy_ || options_.watch_disk || brake_.is_applied() ? due_ : kNever;
}

void StorageGuard::step() {
  if (Clock::now() >= due()) check();
}

bool StorageGuard::has_code_run(const std::vector<ProcessInfo>& processes) {
  const uint64_t activity = activity_of(processes);
  may_have_written_ |= std::exchange(activity_, activity) != activity;
  return may_have_written_;
}

FileUsage StorageGuard::measure(const std::vector<ProcessInfo>& processes) {
  const auto began = Clock::now();
  const FileUsage usage = meter_.measure_with_deleted(scanner_, processes);
  measured_at_ = Clock::now();
  measuring_time_ = measured_at_ - began;
  may_have_written_ = false;
  return usage;
}

// Every run ends with this measurement, so it scans the processes only if that is likely to matter.
FileUsage StorageGuard::measure_between_checks() {
  if (brake_.is_applied()) meter_.count_unreported_files(true);
  if (!meter_.has_deleted_files() && !meter_.is_slow()) return meter_.measure();
  scanner_.invalidate();
  return measure(descendants());
}

void StorageGuard::check() {
  start();
  if (!options_.watch_disk && !memory_limit_) {
    due_ = kNever;
    return;
  }
  std::vector<ProcessInfo> processes = descendants();
  const bool has_run = has_code_run(processes);
  if (has_run) meter_.count_unreported_files(false);
  const auto began = Clock::now();
  // An idle interpreter's memory does not change, and near the limit it would keep checks frequent.
  std::vector<ProcessInfo>* const counted = is_busy_ ? &processes : nullptr;
  const bool is_slow = meter_.is_slow();
  Reading reading;
  if (is_slow) reading = judge(meter_.estimate(has_run), counted);
  const auto spacing = measuring_time_ * (reading.is_over() ? 1 : kSlowWalkSpacing);
  if (!is_slow || (has_run && began >= measured_at_ + spacing)) {
    reading = judge(measure(processes), counted);
    enforce(reading, true);
  }
  due_ = next_check(0, reading.room(), meter_.is_slow() ? Clock::now() : began);
}

void StorageGuard::check_now() {
  if (!options_.watch_disk) return;
  start();
  if (meter_.is_slow() && !judge(meter_.estimate(true)).is_over()) return;
  enforce(judge(measure_between_checks()), false);
}

StorageGuard::Reading StorageGuard::judge(const FileUsage& usage,
                                          std::vector<ProcessInfo>* processes) const {
  Reading reading{.level = usage.disk_bytes + usage.all_memory()};
  if (meter_.is_workspace_in_memory())
    reading.level = std::max(usage.disk_bytes, usage.all_memory());
  if (const uint64_t limit = options_.watch_disk) {
    reading.disk_room = room_left(limit, usage.disk_bytes);
    // One write may be as long as the limit, and nothing but a kill cuts it short.
    reading.is_dangerous = usage.disk_bytes / 2 > limit + (32 * kMiB);
  }
  if (memory_limit_) {
    const plugin::FileRoom room = plugin::room_in_memory(memory_limit_, 0);
    reading.memory_room =
        usage.memory_files > room.files ? -1 : room_left(room.bytes, usage.memory_bytes);
    if (processes)
      reading.memory_room = std::min(reading.memory_room, room_beside(*processes, usage));
    reading.is_dangerous |= usage.all_memory() > (room.bytes + memory_limit_) / 2;
  }
  return reading;
}

// Returns how much more memory the files can take before the memory limit kills a process. They may
// always take a sixteenth of the limit, because it is then the processes that are too large.
int64_t StorageGuard::room_beside(std::vector<ProcessInfo>& processes,
                                  const FileUsage& usage) const {
  const uint64_t stored = usage.all_memory();
  const uint64_t usable = memory_limit_ - std::min(memory_limit_ / 8, 64 * kMiB);
  const int64_t least = room_left(memory_limit_ / 16, stored);
  if (options_.on_gvisor)
    return std::max(least, room_left(usable, std::max(memory_on_gvisor(), stored)));
  // The exact figure is slow to get, and is needed only if the cheap one leaves no room.
  const uint64_t exact_above = least > 0 ? UINT64_MAX : usable - std::min(usable, stored);
  uint64_t held = total_memory(processes, exact_above);
  const bool is_tight = held > exact_above;
  for (const ProcessInfo& process : processes) {
    // A process that has just exited keeps its cheap figure, which counts the files that it mapped.
    held -= is_tight && !process.has_memory() ? process.resident_bytes : process.shared_bytes;
  }
  return std::max(least, room_left(usable, held + stored));
}

void StorageGuard::enforce(const Reading& reading, bool may_escalate) {
  const bool has_grown = reading.level > std::exchange(level_, reading.level);
  if (!reading.is_over()) return brake_.release();
  if (!has_grown) return;
  ++breaches_;
  breached_ = reading.tightest();
  const bool was_applied = brake_.is_applied();
  brake_.apply();
  if (!was_applied) {
    // The writer went on during the measurement, and that must not count as defying the brake.
    level_ = judge(measure_between_checks()).level;
    brake_.mark(level_);
  } else if (may_escalate) {
    brake_.escalate(reading.level, reading.is_dangerous);
  }
}

uint64_t StorageGuard::require_room(uint64_t wanted, bool counts_processes) {
  start();
  const bool is_in_memory = memory_limit_ && meter_.is_workspace_in_memory();
  std::vector<ProcessInfo> processes;
  if (is_in_memory && counts_processes) processes = descendants();
  Bound bound = Bound::disk_limit;
  const auto room_for = [&](const FileUsage& usage) {
    Reading reading = judge(usage, is_in_memory && counts_processes ? &processes : nullptr);
    if (!is_in_memory) reading.memory_room = INT64_MAX;
    bound = reading.tightest();
    return reading.room();
  };
  uint64_t room = meter_.is_slow() ? room_for(meter_.estimate(true)) : 0;
  if (room < wanted) room = room_for(measure_between_checks());
  may_have_written_ = true;

  const std::string& workspace = meter_.folders().front();
  struct statfs space{};
  if (::statfs(workspace.c_str(), &space) == 0 && space.f_blocks > 0) {
    if (const uint64_t free = space.f_bavail * static_cast<uint64_t>(space.f_bsize); free < room) {
      room = free;
      bound = bound_of_file_system(workspace);
    }
  }
  if (room < wanted) throw JobError(ErrorCode::disk_full, explain(bound));
  return room;
}

// Returns what has set the size of the file system that holds `folder`.
StorageGuard::Bound StorageGuard::bound_of_file_system(const std::string& folder) const {
  struct statfs space{};
  ::statfs(folder.c_str(), &space);
  if (space.f_type != TMPFS_MAGIC && options_.storage != "memory")
    return options_.watch_disk ? Bound::machine : Bound::disk_limit;
  const uint64_t size = (space.f_blocks + 1) * static_cast<uint64_t>(space.f_bsize);
  const bool is_share = memory_limit_ && size > plugin::room_in_memory(memory_limit_, 0).bytes;
  return is_share ? Bound::memory_limit : Bound::disk_limit;
}

const char* StorageGuard::cure_for_memory() const {
  return meter_.is_workspace_in_memory()
             ? "delete some, raise that limit, or set the backend's option `storage: disk`"
             : "delete some from /dev/shm, or raise that limit";
}

std::string StorageGuard::explain(Bound bound) const {
  if (bound == Bound::machine)
    return "the disk that holds the sandbox's files is full; delete some, or make room on it";
  if (bound == Bound::memory_limit) {
    return "`limits.memory` (" + size_text(memory_limit_) +
           ") has no room for more files in memory; " + cure_for_memory();
  }
  const std::string size = options_.watch_disk ? " (" + size_text(options_.watch_disk) + ")" : "";
  return "`limits.disk`" + size + " has no room for more files; delete some, or raise that limit";
}

std::string StorageGuard::explain_if_full() {
  if (brake_.is_applied()) return explain_breach();
  start();
  for (const std::string& folder : meter_.folders()) {
    if (is_full(folder)) return explain(bound_of_file_system(folder));
  }
  // An engine may give /dev/shm a size of its own, which no limit explains.
  for (const OwnTmpfs& tmpfs : meter_.own_tmpfs()) {
    if (is_full(tmpfs.folder) && bound_of_file_system(tmpfs.folder) == Bound::memory_limit)
      return explain(Bound::memory_limit);
  }
  return {};
}

std::string StorageGuard::explain_memory_in_files() {
  start();
  const uint64_t stored = meter_.estimate(true).all_memory();
  if (!memory_limit_ || stored < memory_limit_ / 4) return {};
  return "files take " + size_text(stored) + " of `limits.memory`; " + cure_for_memory();
}

}  // namespace sandhost::guest

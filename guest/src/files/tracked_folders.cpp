#include "files/tracked_folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>

#include "procfs/writers.hpp"

namespace sandhost::guest {
namespace {

using namespace std::chrono_literals;

// Code cannot fill the kernel's queue in this time, and the guest is not woken for every event.
constexpr auto kEventInterval = 4ms;
constexpr auto kRefreshSlice = 10ms;

// A hard link cannot leave a mount.
bool is_mount_point(const Fd& folder) {
  struct stat own{};
  struct stat parent{};
  return ::fstat(folder.get(), &own) == 0 && ::fstatat(folder.get(), "..", &parent, 0) == 0 &&
         own.st_dev != parent.st_dev;
}

}  // namespace

tree::ChangeTracker::Options TrackedFolders::exact_options(const Fd& top) const {
  return {.is_emulated = on_gvisor_,
          .expects_outside_links = !is_mount_point(top),
          .find_writers = find_writers,
          .skips_read_only = true};
}

std::list<TrackedFolders::Tracked>& TrackedFolders::all() {
  if (!tracked_.empty()) return tracked_;
  tracked_.emplace_back(workspace_.path(), workspace_.top(), exact_options(workspace_.top()));
  Strings skipped = tool_folders;
  skipped.emplace_back(kSiteHookFolder);
  skipped.emplace_back(kToolCallFolder);
  for (const std::string& path : others_) {
    if (is_within(path, "/dev")) continue;
    if (Fd top = open_separate_folder(path, tracked_)) {
      tracked_.emplace_back(path, std::move(top),
                            tree::ChangeTracker::Options{.reads_content = false,
                                                         .is_emulated = on_gvisor_,
                                                         .skips_read_only = true,
                                                         .skipped_folders = skipped});
    }
  }
  return tracked_;
}

void TrackedFolders::warm_up() {
  has_scanned_others_ = true;
  for (Tracked& each : all()) {
    each.tracker.begin_refresh();
    has_scanned_others_ &= each.tracker.refresh_until(Clock::now() + kRefreshSlice);
  }
}

void TrackedFolders::watch(Poller& poller) const {
  for (const Tracked& each : tracked_) {
    if (!each.tracker.event_fd()) continue;
    Clock::now() < next_read_ ? poller.wake_at(next_read_)
                              : poller.want_read(each.tracker.event_fd());
  }
}

void TrackedFolders::step(const Poller& poller) {
  for (Tracked& each : tracked_) {
    if (!each.tracker.event_fd() || !poller.ready(each.tracker.event_fd())) continue;
    each.tracker.read_events();
    next_read_ = Clock::now() + kEventInterval;
  }
}

Refresh::Refresh(std::vector<tree::ChangeTracker*> trackers, bool is_last)
    : trackers_(std::move(trackers)) {
  for (tree::ChangeTracker* tracker : trackers_) tracker->begin_refresh(is_last);
}

bool Refresh::advance(JobChannel& channel) {
  channel.report_busy();
  const auto now = Clock::now();
  return std::ranges::all_of(trackers_, [&](tree::ChangeTracker* tracker) {
    return tracker->refresh_until(now + kRefreshSlice);
  });
}

}  // namespace sandhost::guest

// The sandbox's change trackers, which every job shares.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "base/poller.hpp"
#include "files/path_resolver.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"
#include "stream/job_channel.hpp"
#include "tree/change_tracker.hpp"

namespace sandhost::guest {

// The name of the folder in $TMPDIR where the guest keeps its `sitecustomize`.
inline constexpr std::string_view kSiteHookFolder = ".sandhost-python";
// This folder, in the same place, holds a folder for each run that has tools.
inline constexpr std::string_view kToolCallFolder = ".sandhost-tools";

// Opens a writable folder that is neither above nor below the `path` of any of `others`. Otherwise
// it returns no descriptor.
Fd open_separate_folder(const std::string& path, const auto& others) {
  const bool overlaps = std::ranges::any_of(others, [&](const auto& each) {
    return is_within(path, each.path) || is_within(each.path, path);
  });
  return overlaps || path.size() < 2 || ::access(path.c_str(), W_OK) < 0 ? Fd() : open_folder(path);
}

class TrackedFolders {
 public:
  struct Tracked {
    Tracked(std::string place, Fd top, tree::ChangeTracker::Options options)
        : path(std::move(place)), tracker(std::move(top), std::move(options)) {}
    std::string path;
    tree::ChangeTracker tracker;
  };

  // `others` are the other folders where code may write. `workspace` must outlive this object.
  TrackedFolders(const PathResolver& workspace, Strings others, const GuestOptions& options)
      : workspace_(workspace), others_(std::move(others)), on_gvisor_(options.on_gvisor) {}

  // Returns the workspace's tracker, followed by one for each other folder. Those others read no
  // content, and leave out the tools' folders.
  std::list<Tracked>& all();
  tree::ChangeTracker& workspace() { return all().front().tracker; }
  // Returns the options for a tracker of `top` that misses no change.
  tree::ChangeTracker::Options exact_options(const Fd& top) const;

  // Makes the trackers and starts their first scan, so that the first run has less to do.
  void warm_up();
  // Returns whether `warm_up` has scanned the other folders whole.
  bool has_scanned_others() const { return has_scanned_others_; }

  // These two take the kernel's events while code runs, so that its queue does not overflow.
  void watch(Poller& poller) const;
  void step(const Poller& poller);

  // The names of the folders whose files a run does not return. Set them before the first run.
  Strings tool_folders;

 private:
  const PathResolver& workspace_;
  Strings others_;
  bool on_gvisor_;
  bool has_scanned_others_ = false;
  std::list<Tracked> tracked_;
  Clock::time_point next_read_;
};

// Refreshes trackers a slice at a time, so that the guest goes on serving its other jobs.
class Refresh {
 public:
  // The trackers must outlive the refresh. ChangeTracker::begin_refresh explains `is_last`.
  explicit Refresh(std::vector<tree::ChangeTracker*> trackers, bool is_last = false);

  // Does one slice, and returns whether the refresh is done. It tells the host on `channel` that
  // the job has not stalled.
  bool advance(JobChannel& channel);

 private:
  std::vector<tree::ChangeTracker*> trackers_;
};

}  // namespace sandhost::guest

// Names the files that a command has written or deleted, without sending their content.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "files/tracked_folders.hpp"
#include "stream/job_channel.hpp"
#include "tree/file_index.hpp"

namespace sandhost::guest {

// Each method does part of its work, and returns true once all of it is done. Until then, call it
// again.
class ChangeListing {
 public:
  // `folders` must outlive the listing.
  explicit ChangeListing(TrackedFolders& folders) : folders_(folders) {}

  // Records the state of the workspace. Finish it just before the command starts.
  bool begin(JobChannel& channel);
  // Sends what has changed since, for as long as `channel` has room.
  bool send_some(JobChannel& channel);

 private:
  bool refresh(JobChannel& channel);
  void report(const tree::Change& change, JobChannel& channel);

  TrackedFolders& folders_;
  std::optional<Refresh> refresh_;
  std::optional<tree::ChangeLog> log_;
  std::optional<std::vector<tree::Change>> changes_;
  size_t position_ = 0;
  size_t count_ = 0;
};

}  // namespace sandhost::guest

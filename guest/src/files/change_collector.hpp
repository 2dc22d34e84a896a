// Finds the files that a run created or changed, and sends them to the host.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "files/tree_walker.hpp"
#include "files/workspace.hpp"
#include "posix/fd.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

class ChangeCollector {
 public:
  // `workspace` must outlive the collector.
  explicit ChangeCollector(const Workspace& workspace) : workspace_(&workspace) {}

  // Records the state of every file. Call it just before the code starts.
  void take_snapshot();
  // Sends files that differ from the snapshot for as long as `channel` has room, and warns of each
  // one that cannot be returned. Returns true when all have been sent; until then, call it again.
  bool send_some(JobChannel& channel);

 private:
  // What the snapshot holds for one file.
  struct FileStamp {
    ino_t inode = 0;
    off_t size = 0;
    int64_t changed_ns = 0;
    // The hash is taken only for a file so new that another write could get the same timestamp.
    std::optional<size_t> content_hash;
  };
  bool differs(const WalkEntry& entry) const;
  void send_if_changed(const WalkEntry& entry, JobChannel& channel);

  const Workspace* workspace_;
  std::map<std::string, FileStamp> stamps_;
  std::optional<TreeWalker> walker_;
  Fd sending_;
  uint64_t unsent_bytes_ = 0;
  size_t files_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace sandhost::guest

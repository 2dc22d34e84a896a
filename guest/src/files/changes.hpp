// Finds the files that a run made or changed, and sends them.
#pragma once

#include <map>

#include "files/walker.hpp"
#include "files/workspace.hpp"
#include "stream/link.hpp"

namespace sandhost::guest {

class Changes {
 public:
  explicit Changes(const Workspace& workspace) : workspace_(&workspace) {}

  // Notes how the workspace looks now.
  void remember();
  // Sends some of what differs, while the channel has room. Returns true when all is sent.
  bool send_some(Channel& channel);

 private:
  struct Mark {
    ino_t inode = 0;
    off_t size = 0;
    int64_t changed_ns = 0;
    // Only for a file so new that another write could get the same timestamp.
    std::optional<size_t> content_hash;
  };
  bool differs(const Walker::Entry& entry) const;
  void consider(const Walker::Entry& entry, Channel& channel);

  const Workspace* workspace_;
  std::map<std::string, Mark> marks_;
  std::optional<Walker> walker_;
  Fd sending_;
  uint64_t unsent_bytes_ = 0;
  size_t files_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace sandhost::guest

// Turns the kernel's events for the folders of a tree into the paths that must be looked at again.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "posix/fd.hpp"
#include "posix/portability.hpp"

namespace sandhost::tree {

// Only folders are watched, because a user may have too few watches for every file.
class TreeEvents {
 public:
  // What has happened since the last take().
  struct News {
    // The files and the folders that have had any event.
    std::set<std::string> touched;
    std::set<std::string> touched_folders;
    // The names that were made for a file, or that such a file was moved to.
    std::set<std::string> created;
    // The names of files that were removed.
    std::set<std::string> unlinked;
    // Whether some events are missing, so that anything may have changed.
    bool is_incomplete = false;
    // Whether a hard link could have been made, written through and removed. The file that it led
    // to gets no event for that.
    bool may_hide_link = false;
    bool has_opened_file = false;
  };

  // Check is_open() afterwards, because a user may have only a few of these at once.
  explicit TreeEvents(bool reports_opens) : reports_opens_(reports_opens) { events_.open(); }

  bool is_open() const { return events_.is_open(); }
  const Fd& fd() const { return events_.fd(); }

  // Watches the open `folder`, which is at `path`. Returns false if the kernel refuses.
  bool watch(const std::string& path, int folder);
  // Stops watching whatever folder was at `path`.
  void unwatch(const std::string& path);

  // Empties the kernel's queue, so that it does not overflow.
  void read();
  News take();

 private:
  void note(const FolderEvents::Event& event);
  void note_name(const FolderEvents::Event& event, const std::string& path);

  bool reports_opens_;
  FolderEvents events_;
  std::map<int, std::string> paths_;
  std::map<std::string, int> watches_;
  News news_;
  // The number of the rename whose source was a created name, until its second event arrives.
  uint32_t open_rename_ = 0;
};

}  // namespace sandhost::tree

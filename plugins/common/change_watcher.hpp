// Notices when the files that a backend's sandboxes were made from are replaced or edited.
#pragma once

#include <sandhost/plugin.h>

#include <map>
#include <mutex>
#include <set>

#include "common/os.hpp"

namespace sandhost::bundled {

// A path of this machine, and where sandboxes see it.
struct MappedPath {
  std::string source;
  std::string target;
};

// Implements SANDHOST_EXTENSION_CHANGES. Thread-safe.
//
// It keeps a stamp of each path, and a change is a stamp that differs. Taking hundreds of stamps
// would double the time of a pooled run, so inotify says when that is worth doing. Where inotify
// cannot be had or trusted, they are all taken every time.
class ChangeWatcher {
 public:
  enum class Aspect : uint8_t {
    // Which file or folder the path leads to. It is checked directly every time, which also sees a
    // new mount and any chain of symlinks, so keep these few.
    anchor,
    // Which file or folder the path leads to.
    identity,
    // A file's identity and content.
    content,
    // The names in a folder that Python could import.
    modules,
    // The names in a folder, and which file or folder each is.
    entries,
  };
  using Subject = std::pair<std::string, Aspect>;

  // `anchors` are watched in every revision.
  explicit ChangeWatcher(Strings anchors = {});

  // Starts at 1 and rises with each change. A change forgets all that was added.
  uint64_t revision();
  // Zero if finding out might block.
  uint64_t quick_revision();

  // These two do nothing once `revision` has passed.
  void add(uint64_t revision, const std::vector<Subject>& subjects);
  // Passes over a path that lies in none of `mappings`. Of several, the last holds.
  void add_loaded(const sandhost_loaded_files& loaded, const std::vector<MappedPath>& mappings);

 private:
  void begin_revision();
  void check();
  bool anchors_hold() const;
  bool remember(const Subject& subject);
  void subscribe(const Subject& subject);
  void subscribe_to_folders_above(const std::string& path);
  int subscribe_to_folder(const std::string& path);
  void take_events();

  const Strings permanent_anchors_;
  std::mutex mutex_;
  uint64_t revision_ = 0;
  std::map<Subject, std::string> anchors_;
  std::map<Subject, std::string> stamps_;
  bool has_network_anchor_ = false;

  // Opened only once a pool exists, because a user may have few of these and closing one is slow.
  Fd inotify_;
  // Each folder's watch descriptor, which is negative if it has none.
  std::map<std::string, int> folders_;
  // An event matters if it concerns one of these names, or adds to or takes from one of these
  // folders.
  std::set<std::string, std::less<>> names_;
  std::set<int> listed_folders_;
  bool hears_everything_ = true;
  bool needs_check_ = false;
};

}  // namespace sandhost::bundled

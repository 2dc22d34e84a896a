// Notices when the files that a backend's sandboxes were made from are replaced or edited.
#pragma once

#include <sandhost/plugin.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "posix/portability.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled {

// A path on the host, and the path at which sandboxes see it.
struct MappedPath {
  std::string source;
  std::string target;
};

// Implements SANDHOST_EXTENSION_CHANGES for a backend. It is thread-safe.
//
// The watcher keeps a stamp of each path, made from its metadata, and a change is a stamp that
// differs. Taking hundreds of stamps would double the time of a pooled run, so the kernel's
// events say when that is worth doing. Where those are unavailable or unreliable, every stamp is
// taken every time.
class ChangeWatcher {
 public:
  // Says what about a path counts as a change.
  enum class Aspect : uint8_t {
    // As `identity`, but checked every time and not on events, so that a new mount counts, or a
    // change in a chain of symlinks. Keep anchors few, because each costs a system call.
    anchor,
    // The path leads to another file or folder.
    identity,
    // The path leads to another file, or the file's content changes.
    content,
    // A name that Python could import is added to the folder or removed from it.
    modules,
    // Any entry of the folder is added, removed or replaced.
    entries,
  };
  // A path to watch, and what about it to watch.
  using Subject = std::pair<std::string, Aspect>;

  // The paths in `anchors` are watched in every revision.
  explicit ChangeWatcher(Strings anchors = {});

  // Returns a number that starts at 1 and rises with each change. After a change, the watcher
  // forgets every subject that was added. The call may block on the file system.
  uint64_t revision();
  // Returns the same number as revision(), or zero if finding it out might block.
  uint64_t quick_revision();

  // Watches `subjects` too, unless `revision` has passed.
  void add(uint64_t revision, const std::vector<Subject>& subjects);
  // Watches the files that an interpreter has loaded, unless their revision has passed. Each path
  // is translated by the last of `mappings` that holds it, and is skipped if none does.
  void add_loaded(const sandhost_loaded_files& loaded, const std::vector<MappedPath>& mappings);

 private:
  void begin_revision();
  void look_for_changes();
  bool anchors_are_unchanged() const;
  bool add_stamp(const Subject& subject);
  void add_watches(const Subject& subject);
  void watch_folders_above(const std::string& path);
  int watch_folder(const std::string& path);
  void read_events();

  const Strings permanent_anchors_;
  std::mutex mutex_;
  uint64_t revision_ = 0;
  std::map<Subject, std::string> anchors_;
  std::map<Subject, std::string> stamps_;
  bool has_network_anchor_ = false;

  // The events are opened only once a pool exists, because a user may have only a few such queues
  // and closing one is slow.
  FolderEvents events_;
  // This map gives each folder's watch descriptor, which is negative if it has none.
  std::map<std::string, int> folders_;
  // An event matters only if it concerns one of `names_`, or changes the entries of one of
  // `listed_folders_`.
  std::set<std::string, std::less<>> names_;
  std::set<int> listed_folders_;
  bool are_events_reliable_ = true;
  bool needs_check_ = false;
};

}  // namespace sandhost::bundled

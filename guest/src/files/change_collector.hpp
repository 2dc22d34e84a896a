// Finds the files that a run created, changed or deleted, and reports them to the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "files/tracked_folders.hpp"
#include "posix/fd.hpp"
#include "stream/job_channel.hpp"
#include "tree/file_index.hpp"
#include "tree/folder_cursor.hpp"

namespace sandhost::guest {

// Each of the two methods that take a channel does part of its work, and returns true once all of
// it is done. Until then, call it again.
class ChangeCollector {
 public:
  struct Options {
    // Whether no other run will follow in this sandbox.
    bool is_last = false;
    // Whether the workspace is mirrored to the caller's folder, which then gets every file.
    bool is_mirrored = false;
    bool omits_files = false;
  };

  // `folders` must outlive the collector.
  ChangeCollector(TrackedFolders& folders, Options options)
      : folders_(folders), options_(options), cursor_(folders.workspace().top()) {}

  // Records the state of every file. Finish it just before the code starts.
  bool take_snapshot(JobChannel& channel);
  // Keeps `path` from being reported as deleted.
  void ignore_removal_of(const std::string& path) { script_ = path; }
  // Sends what differs from the snapshot for as long as `channel` has room, and warns of what
  // cannot be returned.
  bool send_some(JobChannel& channel);

 private:
  bool refresh(JobChannel& channel, bool is_last);
  bool is_in_tool_folder(const tree::Change& change);
  void report(const tree::Change& change, JobChannel& channel);
  void send_file(const tree::Change& change, JobChannel& channel);
  void warn_of_the_rest(JobChannel& channel);

  TrackedFolders& folders_;
  Options options_;
  std::string script_;
  std::optional<Refresh> refresh_;
  // There is a log for each tracked folder, in the same order.
  std::list<tree::ChangeLog> logs_;
  std::optional<std::vector<tree::Change>> changes_;
  size_t position_ = 0;

  tree::FolderCursor cursor_;
  Fd sending_;
  uint64_t unsent_bytes_ = 0;
  size_t files_ = 0;
  uint64_t bytes_ = 0;
  size_t deletions_ = 0;
  // The number of files that only the caller's folder gets.
  size_t only_mirrored_ = 0;
  // The number of changed files in each tool's folder.
  std::map<std::string, size_t> left_out_;
};

}  // namespace sandhost::guest

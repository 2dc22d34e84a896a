// Implements --dir and --dry-run for a subcommand that has one session.
#pragma once

#include <sandhost/folder.hpp>

#include <string>
#include <thread>
#include <vector>

#include "arguments.hpp"

namespace sandhost::cli {

class OwnFolder {
 public:
  // Throws Error if the folder cannot be read.
  explicit OwnFolder(const CliArguments& arguments)
      : folder_(arguments.folder, arguments.dry_run), is_dry_run_(arguments.dry_run) {}

  // Copies the folder in. Throws Error if that fails, or if a signal asks the process to stop.
  void copy_in(const Session& session);
  // Copies changes both ways about once a second, until the returned thread is destroyed.
  [[nodiscard]] std::jthread keep_syncing(const Session& session);
  // Brings the changes back, even after a signal, and adds every warning so far to `result`.
  // Returns false if any change could not come back.
  bool copy_out(const Session& session, Result& result);

 private:
  bool note(SyncReport report);

  Folder folder_;
  bool is_dry_run_;
  std::vector<std::string> warnings_;
};

// Prints the changes that a dry run has found.
void list_changes(const SyncReport& report);

}  // namespace sandhost::cli

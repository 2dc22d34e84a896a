// The state that all of a guest's jobs share.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "base/poller.hpp"
#include "files/path_resolver.hpp"
#include "files/saved_folders.hpp"
#include "files/tracked_folders.hpp"
#include "jobs/held_script.hpp"
#include "jobs/interpreter_cache.hpp"
#include "limits/watchdog.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "processes/piped_process.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"
#include "tree/mirror.hpp"

namespace sandhost::guest {

// A guest has one SandboxState, which outlives every job.
class SandboxState {
 public:
  // Uses the working folder as the workspace.
  explicit SandboxState(GuestOptions given);

  // These two do the work that belongs to no job: reaping, checking limits and reading idle output.
  void watch(Poller& poller) const;
  void step(const Poller& poller);

  // Starts a new interpreter under the language's driver. Throws std::system_error.
  std::unique_ptr<PipedProcess> start_interpreter(const protocol::Language& language,
                                                  const Strings& extra_environment);

  // Takes a finished job's pipe, and discards whatever arrives on it until it closes. A background
  // process that still holds the pipe then gets no SIGPIPE.
  void drain_in_background(Fd pipe);

  // Fills in `outcome` from a process's wait status, and says if a limit ended the process.
  // `before` holds the counts from when the job began. Warns on `channel` of any other process that
  // a limit has killed.
  void describe_exit(int status, const BreachCounts& before, protocol::Outcome& outcome,
                     JobChannel& channel);

  // Returns whether a caller has synced a folder with this sandbox.
  bool has_folder() const { return mirror && mirror->has_received(); }

  GuestOptions options;
  PathResolver workspace;
  PathResolver file_system{"/"};
  TrackedFolders folders;
  // The mirror exists once the caller has synced a folder with the workspace, in this sandbox or an
  // earlier one. Only the job on `sync_channel` may use it.
  std::optional<tree::Mirror> mirror;
  uint32_t sync_channel = 0;
  SavedFolders saved_folders{folders};
  ProcessManager processes;
  Watchdog watchdog;
  InterpreterCache interpreters;
  // Any job that starts or lists processes, and cannot use this one, must reset it first.
  std::optional<HeldScript> held_script;
  // While this is set, a save is taking its copy, and runs wait before they start.
  bool holds_runs = false;
  // The environment that every process starts from.
  Strings environment;
  // The socket that listens on the proxy's port. It is empty unless the policy has network rules.
  Fd proxy_listener;
  // The folder through which the next or current run calls its tools. It is empty if there is none.
  std::string tool_folder;
  // Maps a program's real path to each symlink by which the policy names it.
  std::multimap<std::string, std::string> program_aliases;

 private:
  std::vector<Fd> draining_;
  // The breaches that some job's result has already reported.
  BreachCounts reported_;
};

}  // namespace sandhost::guest

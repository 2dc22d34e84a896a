// Starts, reaps and kills the sandbox's processes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/options.hpp"
#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "procfs/process_timestamp.hpp"
#include "procfs/usage_meter.hpp"

namespace sandhost::guest {

// Describes a process to start.
struct LaunchSpec {
  Strings arguments;
  Strings environment;
  // The working folder.
  std::string folder;
  // The child's fd N is a copy of fds[N]. The caller keeps ownership.
  std::vector<int> fds;
  // Whether fds[0] becomes the child's controlling terminal.
  bool controlling_terminal = false;
};

// Replaces this process with a program, which is looked up in the PATH of `environment`. Returns
// only on failure, with errno set.
void execute(const Strings& arguments, const Strings& environment);

class ProcessManager;

// Refers to a process that a ProcessManager started or adopted. Destroying the handle does not kill
// the process, because a session's background processes outlive their job. The manager must outlive
// the handle.
class ProcessHandle {
 public:
  // Makes an empty handle, whose methods do nothing.
  ProcessHandle() = default;
  // `alone_at` is a time at which the process had started no other.
  ProcessHandle(ProcessManager& manager, pid_t pid, const ProcessTimestamp& alone_at);
  ProcessHandle(ProcessHandle&& other) noexcept { *this = std::move(other); }
  ProcessHandle& operator=(ProcessHandle&& other) noexcept;
  ~ProcessHandle();

  pid_t pid() const { return pid_; }
  // Returns the wait status, or nothing if the process has not been reaped yet.
  std::optional<int> status() const;
  // Signals the process, unless it has been reaped.
  void signal(int number) const;
  // Signals the process's group, as a terminal would, or only the process if it leads no group.
  void signal_group(int number) const;
  // Kills the process, its descendants and the orphans in its session.
  void kill_tree() const;
  // Does the same, and returns once the process has been reaped.
  void kill_and_wait() const;
  // Measures the process, its descendants and their orphans now. The handle must not be empty.
  const UsageMeter& sample_usage() const;
  // Makes the measurements count from now.
  void restart_usage(UsageMeter::Figures figures = UsageMeter::Figures::all) const;

 private:
  UsageMeter& meter() const;

  ProcessManager* manager_ = nullptr;
  pid_t pid_ = 0;
};

// A guest has one manager. Constructing it blocks every signal and makes the guest a subreaper, so
// that orphans stay among the guest's descendants.
class ProcessManager {
 public:
  explicit ProcessManager(const GuestOptions& options);

  // Applies a Landlock ruleset, as well as any earlier ones, to every process that is started
  // later.
  void restrict_to(Fd ruleset) { rulesets_.push_back(std::move(ruleset)); }
  // Calls `work` under those rulesets, on a thread that ends with it, and throws what it throws.
  void run_restricted(const std::function<void()>& work) const;
  // Starts a process in a session of its own. Throws std::system_error if it cannot be executed.
  ProcessHandle start(const LaunchSpec& launch);
  // Returns a handle for a child that was forked before the guest was executed.
  ProcessHandle adopt(pid_t pid);

  // Makes the next wait end when a child exits.
  void watch(Poller& poller) const { poller.want_read(exits_); }
  // Reaps the children that have exited.
  void step(const Poller& poller);

  // Kills what `interpreter` has started after `since`, and spares its older background processes.
  void kill_started_since(const ProcessTimestamp& since, pid_t interpreter);
  // Kills every process but the guest, and waits up to five seconds for them to be gone.
  void kill_all();

  // While this is set, a process with the name kSaverName is the guest's own work, and not the
  // code's.
  bool is_saving = false;

 private:
  friend class ProcessHandle;

  struct Child {
    UsageMeter usage;
    // The wait status is set once the process has been reaped.
    std::optional<int> status{};
  };

  // Returns whether `process`, which is an orphan, may have come from the child `root`.
  bool is_orphan_of(pid_t root, const ProcessInfo& process) const;
  // Reaps without blocking, and returns whether any child is left.
  bool reap();
  // Blocks until a child exits, or for a moment.
  void wait_for_exit();
  void hide_from_children();
  [[noreturn]] void exec_in_child(const LaunchSpec& launch, int report_fd) const;

  std::vector<Fd> rulesets_;
  // The signal that freezes a tree of processes before it is killed.
  int first_signal_;
  // The sandbox's first process can kill all others at once, unless one of them is its attacher.
  bool owns_every_process_;
  // A signalfd for SIGCHLD.
  Fd exits_;
  // Has an entry for each live handle.
  std::map<pid_t, Child> children_;
};

}  // namespace sandhost::guest

// Starts, reaps and kills processes.
#pragma once

#include <map>

#include "base/options.hpp"
#include "base/poller.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

struct Launch {
  Strings arguments;
  Strings environment;
  std::string folder;
  // The child's fd N is fds[N].
  std::vector<int> fds;
  bool controlling_terminal = false;
};

// Replaces this process. Returns only on failure, with errno set.
void execute(const Strings& arguments, const Strings& environment);

class Children;

// A started process. Letting go of it does not kill it.
class Child {
 public:
  Child() = default;
  Child(Children& children, pid_t pid);
  Child(Child&& other) noexcept { *this = std::move(other); }
  Child& operator=(Child&& other) noexcept;
  ~Child();

  pid_t pid() const { return pid_; }
  // The wait status, once it has been reaped.
  std::optional<int> status() const;
  void signal(int number) const;
  // Signals its process group where it has one, as a terminal would.
  void signal_group(int number) const;
  // Kills it and all that can be traced to it.
  void kill_tree() const;

 private:
  Children* children_ = nullptr;
  pid_t pid_ = 0;
};

class Children {
 public:
  explicit Children(const Options& options);

  // Every process that is started from now on is under this Landlock ruleset too.
  void restrict_to(Fd ruleset) { rulesets_.push_back(std::move(ruleset)); }
  Child start(const Launch& launch);
  // For a child that was forked before this program began.
  Child adopt(pid_t pid);
  void watch(Poller& poller) const { poller.want_read(exits_); }
  void step(const Poller& poller);

  // Kills what `interpreter` has started since `moment`, and spares its older background processes.
  void kill_started_since(const Moment& moment, pid_t interpreter);
  // Kills every process, and waits until they are gone.
  void kill_all();

 private:
  friend class Child;
  // Returns whether any child is left.
  bool reap();
  [[noreturn]] void become(const Launch& launch, int report_fd) const;

  std::vector<Fd> rulesets_;
  int first_signal_;
  Fd exits_;
  std::map<pid_t, std::optional<int>> statuses_;
};

}  // namespace sandhost::guest

#pragma once

#include <map>
#include <memory>
#include <set>

#include "base/options.hpp"
#include "files/workspace.hpp"
#include "limits/watchdog.hpp"
#include "processes/program.hpp"

namespace sandhost::guest {

// What the jobs of one sandbox share.
class Sandbox {
 public:
  explicit Sandbox(Options given);

  // For --pause. With --template, an interpreter is made ready first.
  void pause_to_be_copied();
  void watch(Poller& poller) const;
  void step(const Poller& poller);

  std::unique_ptr<Program> start_interpreter(const protocol::Language& language,
                                             const Strings& extra_environment);
  // The interpreter that is waiting for this language's next run, or null.
  std::unique_ptr<Program> take_interpreter(const protocol::Language& language);
  void keep_interpreter(const protocol::Language& language, std::unique_ptr<Program> program);
  void dismiss_interpreters();

  // Goes on reading a pipe that background processes still hold, so that they get no SIGPIPE.
  void discard_rest(Fd pipe);
  // Fills in how a process ended, and which limit ended it. Warns of the other processes that a
  // limit has killed.
  void describe_exit(int status, const Watchdog::Tally& before, protocol::Outcome& outcome,
                     Channel& channel);

  Options options;
  Workspace workspace;
  Children children;
  Watchdog watchdog;
  Strings environment;
  // For the proxy: its port, and each program that the policy names by a symlink, under its real
  // path.
  Fd proxy_listener;
  std::multimap<std::string, std::string> aliases;
  // Languages whose interpreter has died, and whose next run has yet to be told.
  std::set<std::string> lost_state;

 private:
  std::unique_ptr<Program> start_template();

  std::unique_ptr<Program> adopted_;
  std::map<std::string, std::unique_ptr<Program>> interpreters_;
  std::vector<Fd> discarded_;
  // The breaches that some result has told of.
  Watchdog::Tally reported_;
};

}  // namespace sandhost::guest

// Keeps the interpreters that are waiting for code: warm ones, and those of a session between
// cells.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "base/poller.hpp"
#include "processes/piped_process.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Holds at most one interpreter for each language. A job takes the interpreter while it uses it,
// and puts it back if it is still alive.
class InterpreterCache {
 public:
  // Holds a Python that was forked or copied from a template. The guest does not know which
  // language's name it has, so the first language that uses Python's driver takes it.
  void put_from_template(std::unique_ptr<PipedProcess> python) {
    from_template_ = std::move(python);
  }
  // Holds `interpreter` for the next run in `language`.
  void put(const protocol::Language& language, std::unique_ptr<PipedProcess> interpreter);
  // Removes and returns the interpreter for `language`, or null if there is none.
  std::unique_ptr<PipedProcess> take(const protocol::Language& language);
  // Does the same, but leaves an interpreter that holds a session's state.
  std::unique_ptr<PipedProcess> take_unused(const protocol::Language& language);

  bool empty() const { return !from_template_ && by_language_.empty(); }
  // Drops every interpreter, without killing it.
  void clear();

  // These two collect what the interpreters print while they wait.
  void watch(Poller& poller) const;
  void step(const Poller& poller);

  // Records that the interpreter for `language` has died with a session's state in it.
  void mark_state_lost(const protocol::Language& language) { lost_state_.insert(language.name); }
  // Returns whether that has happened since the last call, so that only one cell reports it.
  bool take_state_lost(const protocol::Language& language) {
    return lost_state_.erase(language.name) > 0;
  }

 private:
  std::unique_ptr<PipedProcess> from_template_;
  std::map<std::string, std::unique_ptr<PipedProcess>> by_language_;
  std::set<std::string> lost_state_;
};

}  // namespace sandhost::guest

// Opens sessions, finds them, and ends them.
#pragma once

#include <unordered_map>

#include "dispatch/attempts.hpp"
#include "dispatch/forwarder.hpp"
#include "runtime/gate.hpp"

namespace sandhost::detail {

struct SessionState {
  SessionState(Loop& loop, const Config& config, Callback on_timer)
      : opening(1, config.queue.size),
        turns(1, config.queue.size),
        timer(loop, std::move(on_timer)) {}

  // Throws the Error that says why, if it has ended.
  void check_open() const {
    if (ending) throw Error(*ending);
  }

  std::string id;
  std::string token;
  std::string language;
  // Not the one that it is on, after a fallback.
  std::string asked_backend;
  // Null while it opens.
  std::shared_ptr<Sandbox> sandbox;
  // Both are held while it opens, and the second by each run.
  Gate opening;
  Gate turns;
  std::map<uint16_t, Forwarder> forwarders;
  std::optional<Error> ending;

  Timer timer;
  Clock::time_point opened = Clock::now();
  Clock::time_point last_active = opened;
  unsigned busy = 0;
  unsigned operations = 0;
};

using SessionPtr = std::shared_ptr<SessionState>;

class Sessions {
 public:
  explicit Sessions(const Context& context) : context_(context) {}

  // Takes the name at once, so that later requests line up behind the opening. Fills in `session`
  // and its first `turn`, which must be let go of first.
  Task<> open(const OpenSession& options, Progress& progress, Result& result, SessionPtr& session,
              Gate::Pass& turn);
  // Whether there is or lately was one of this name.
  bool knows(const std::string& id) const { return open_.contains(id) || ended_.contains(id); }
  // Throws an Error that says whether it is unknown or has ended, and how.
  SessionPtr find(const std::string& id) const;
  // Ends once its sandbox is gone.
  Task<> close(std::string id, std::string token);
  void close_all();

 private:
  void check_clocks(const std::string& id);
  void end(const SessionPtr& session, const char* name, const std::string& how);

  const Context& context_;
  std::unordered_map<std::string, SessionPtr> open_;
  std::unordered_map<std::string, Error> ended_;
  std::deque<std::string> ended_order_;
};

}  // namespace sandhost::detail

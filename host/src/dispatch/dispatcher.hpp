#pragma once

#include <unordered_set>

#include "dispatch/exchange.hpp"
#include "dispatch/sessions.hpp"

namespace sandhost::detail {

// Carries out actions. It lives on the loop.
class Dispatcher {
 public:
  Dispatcher(Runtime& runtime, const Config& config, bool warm);

  // Always finishes `progress`.
  Task<> perform(Action action, std::shared_ptr<Progress> progress, Clock::time_point asked_at);
  Backend& backend(const BackendConfig& own) { return backends_[own]; }
  // Cancels and closes everything. It is over when the runtime has no tasks.
  void shut_down();

 private:
  Task<> carry_out(Request& request, Progress& progress, Result& result);
  Task<> carry_out(const OpenSession& open, Progress& progress, Result& result);
  Task<> carry_out(const CloseSession& close, Progress& progress, Result& result);
  Task<> carry_out(const ForwardPort& forward, Progress& progress, Result& result);
  template <class SessionAction>
  Task<> carry_out(const SessionAction& action, Progress& progress, Result& result);

  Task<> run_cell(const Request& request, Progress& progress, Result& result);
  Task<> run_in_turn(SessionState& session, const Request& request, Progress& progress,
                     Result& result);
  Task<SessionPtr> find_when_open(const std::string& id, Progress& progress, Result& result);

  Backends backends_;
  Context context_;
  Gate admission_;
  Sessions sessions_;
  std::unordered_set<Progress*> under_way_;
};

}  // namespace sandhost::detail

#pragma once

#include <unordered_map>

#include "dispatch/admission.hpp"
#include "dispatch/exchange.hpp"
#include "dispatch/sessions.hpp"

namespace sandhost::detail {

// Carries out actions. It lives on the loop.
class Dispatcher {
 public:
  Dispatcher(Runtime& runtime, std::shared_ptr<const Config> config, bool warm);

  // Always finishes `progress`.
  Task<> perform(Action action, std::shared_ptr<OperationState> progress,
                 Clock::time_point asked_at);
  const ContextPtr& context() const { return context_; }
  void fill_default_pool();
  void reload(std::shared_ptr<const Config> config);
  void update_client(const std::shared_ptr<const Client>& client);
  void remove_client(const std::string& name);
  Load load() const;
  // Cancels and closes everything. It is over when the runtime has no tasks.
  void shut_down();

 private:
  Task<> carry_out(Request& request, OperationState& progress, Result& result);
  Task<> carry_out(const OpenSession& open, OperationState& progress, Result& result);
  Task<> carry_out(const CloseSession& close, OperationState& progress, Result& result);
  Task<> carry_out(const ForwardPort& forward, OperationState& progress, Result& result);
  template <class SessionAction>
  Task<> carry_out(const SessionAction& action, OperationState& progress, Result& result);

  Task<> run_cell(const Request& request, OperationState& progress, Result& result);
  Task<> run_in_turn(SessionState& session, const Request& request, OperationState& progress,
                     Result& result);
  SessionPtr find_session(const std::string& id, OperationState& progress) const;
  Task<Gate::Pass> admit_to(SessionState& session, Admission::Kind kind, OperationState& progress);
  Task<SessionPtr> find_when_open(const std::string& id, OperationState& progress, Result& result);
  void drop_unused_contexts();

  Runtime& runtime_;
  bool warm_;
  ContextPtr context_;
  std::vector<ContextPtr> replaced_;
  Timer next_drop_;
  Admission admission_;
  Sessions sessions_;
  // Each action, with the result that it is filling in.
  std::unordered_map<OperationState*, const Result*> under_way_;
};

}  // namespace sandhost::detail

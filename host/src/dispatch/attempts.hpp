#pragma once

#include "dispatch/context.hpp"

namespace sandhost::detail {

// One request's way through retries and fallbacks.
class Attempts {
 public:
  Attempts(Context& context, const BackendConfig& first, OperationState& progress, Result& result);

  // A sandbox from the first backend that gives one. Throws Error once none is left to try.
  Task<SandboxPtr> next_sandbox(const Needs& needs);
  // The limits on the current backend. A fallback gives no more than the first backend would have.
  ResolvedLimits budget(const Limits& asked) const;
  // The last sandbox failed. Returns whether anything is left to try.
  bool note_failure(const Error& error);
  // From now on, giving up means `lost` and not `unavailable`.
  void note_code_may_have_run() { code_may_have_run_ = true; }
  bool code_may_have_run() const { return code_may_have_run_; }
  Backend& backend() { return context_.backend(*chain_.at(position_)); }

 private:
  Task<> back_off();
  Error all_failed() const;

  Context& context_;
  OperationState& progress_;
  Result& result_;
  std::vector<const BackendConfig*> chain_;
  size_t position_ = 0;
  unsigned failures_here_ = 0;
  bool code_may_have_run_ = false;
  // The last from each backend that has been given up.
  std::vector<Error> errors_;
};

}  // namespace sandhost::detail

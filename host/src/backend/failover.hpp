// Decides what a request tries next after a backend has failed it.
#pragma once

#include <vector>

#include "backend/backend_set.hpp"

namespace sandhost::detail {

// Returns whether the same backend may succeed later where it has failed with `error`.
inline bool is_transient(const Error& error) {
  return error_info(error.code()).retry == RetryOn::same_backend;
}

// Takes one request through the attempts that its config allows: first the retries on its own
// backend, and then each fallback with its retries.
class Failover {
 public:
  // The result's `backend`, `isolation` and `attempts` follow the attempt that is under way. Every
  // argument must outlive this object. Throws Error if `first` does not list `image`.
  Failover(BackendSet& backends, const BackendConfig& first, const std::string& image,
           OperationState& operation, Result& result);

  // Returns a sandbox from the first backend that gives one. Throws Error once none is left to try.
  Task<SandboxPtr> next_sandbox(const SandboxNeeds& needs);
  // Returns the provider of the backend that gave the last sandbox.
  SandboxProvider& provider() { return backends_.provider(chain_.at(position_)); }
  // Records that the last attempt failed. Returns whether anything is left to try.
  bool note_failure(const Error& error);

  // After this call, running out of attempts has the status `lost` instead of `unavailable`.
  void note_code_may_have_run() { code_may_have_run_ = true; }
  bool code_may_have_run() const { return code_may_have_run_; }

 private:
  ResolvedLimits limits_here(const Limits& asked) const;
  Task<> back_off();
  Error all_failed() const;

  BackendSet& backends_;
  OperationState& operation_;
  Result& result_;
  // The first backend, followed by those of its fallbacks that may serve this request.
  std::vector<Candidate> chain_;
  size_t position_ = 0;
  unsigned failures_here_ = 0;
  bool code_may_have_run_ = false;
  // The last error of each backend that has been given up.
  std::vector<Error> errors_;
};

}  // namespace sandhost::detail

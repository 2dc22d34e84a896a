#include "backend/failover.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include "base/error_text.hpp"
#include "base/random.hpp"
#include "policy/comparison.hpp"
#include "runtime/action_id.hpp"

namespace sandhost::detail {

Failover::Failover(BackendSet& backends, const BackendConfig& first, const std::string& image,
                   OperationState& operation, Result& result)
    : backends_(backends),
      operation_(operation),
      result_(result),
      chain_(find_candidates(backends.config, first, image, operation.client.get())) {
  std::erase_if(chain_, [](const Candidate& each) { return !each.why_skipped.empty(); });
}

Task<SandboxPtr> Failover::next_sandbox(const SandboxNeeds& needs) {
  while (position_ < chain_.size()) {
    if (failures_here_ > 0) co_await back_off();
    operation_.check_cancelled();
    result_.backend = chain_[position_].backend->name;
    result_.isolation.clear();
    try {
      // A reload may have taken this backend from the client while the request was being retried.
      backends_.config.require_access(operation_.client.get(), result_.backend);
      const BackendConfig& owner = *chain_[position_].policy_from;
      operation_.policy_owner = owner.has_own_policy ? owner.name : "";
      if (owner.has_own_policy)
        backends_.config.require_access(operation_.client.get(), owner.name);
      provider().breaker().check_not_paused();
      ++result_.attempts;
      const ResolvedLimits limits = limits_here(needs.limits);
      SandboxPtr sandbox = co_await provider().lease(needs, limits, operation_);
      provider().breaker().note_success();
      result_.isolation = sandbox->isolation;
      if (!is_no_wider(chain_.front().backend->policy.get(), sandbox->backend.policy.get())) {
        result_.warnings.push_back(fmt::format("the fallback {} has a narrower policy than {}",
                                               quote(result_.backend),
                                               quote(chain_.front().backend->name)));
      }
      co_return std::move(sandbox);
    } catch (const Error& error) {
      if (error.status() == Status::cancelled) throw;
      if (is_transient(error)) provider().breaker().note_failure(error.what());
      if (error.status() != Status::lost) {
        note_failure(error);
        continue;
      }
      if (!needs.request || !needs.request->idempotent) throw;
      note_code_may_have_run();
      note_failure(Error(ErrorCode::unavailable, error.what()));
    }
  }
  throw all_failed();
}

// A fallback gives no more than the first backend would have.
ResolvedLimits Failover::limits_here(const Limits& asked) const {
  return ResolvedLimits::resolve(*chain_.at(position_).backend, asked)
      .stricter_of(ResolvedLimits::resolve(*chain_.front().backend, asked));
}

bool Failover::note_failure(const Error& error) {
  const BackendConfig& current = *chain_.at(position_).backend;
  const bool try_again = is_transient(error) && ++failures_here_ < current.retry.attempts;
  if (!try_again) {
    errors_.push_back(error);
    failures_here_ = 0;
    ++position_;
  }
  if (position_ == chain_.size()) return false;
  backends_.runtime.log(
      LogLevel::warning, "request {}: backend {}: {}; {}",
      name_in_log(result_, operation_.client_name()), current.name, error.what(),
      try_again ? "trying again" : "falling back to " + chain_[position_].backend->name);
  return true;
}

// The delay doubles with each failure. The jitter keeps requests that failed together from
// returning together.
Task<> Failover::back_off() {
  const RetryPolicy& retry = chain_[position_].backend->retry;
  const double jitter = 0.5 + (std::stoi(random_hex(4), nullptr, 16) / 131072.0);
  const std::chrono::duration<double, std::milli> longest =
      std::max(retry.max_backoff, retry.backoff);
  const auto delay = std::min(longest, retry.backoff * std::pow(2.0, failures_here_ - 1)) * jitter;
  const auto deadline = Clock::now() + std::chrono::ceil<Duration>(delay);
  while (Clock::now() < deadline && !operation_.cancelled()) {
    co_await operation_.waker->sleep_until(deadline);
  }
}

Error Failover::all_failed() const {
  Strings reasons;
  for (size_t i = 0; i < errors_.size(); ++i) {
    reasons.push_back(
        fmt::format("backend {}: {}", quote(chain_[i].backend->name), errors_[i].what()));
  }
  if (code_may_have_run_) return {ErrorCode::sandbox_lost, join(reasons, "; then ")};
  // A backend that might work later decides the status, ahead of one that refuses the request.
  const auto telling = std::ranges::find(errors_, Status::unavailable, &Error::status);
  const Error& chosen = telling == errors_.end() ? errors_.front() : *telling;
  return {chosen.code(), join(reasons, "; then "), chosen.status()};
}

}  // namespace sandhost::detail

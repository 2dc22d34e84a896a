#include "dispatch/attempts.hpp"

#include <algorithm>
#include <cmath>
#include "base/random.hpp"

namespace sandhost::detail {

Attempts::Attempts(Context& context, const BackendConfig& first, OperationState& progress,
                   Result& result)
    : context_(context), progress_(progress), result_(result), chain_{&first} {
  for (const std::string& name : first.fallback) {
    if (context.config.allows(progress.client.get(), name))
      chain_.push_back(&context.config.backend(name));
  }
}

Task<SandboxPtr> Attempts::next_sandbox(const Needs& needs) {
  while (position_ < chain_.size()) {
    if (failures_here_ > 0) co_await back_off();
    progress_.check_cancelled();
    result_.backend = chain_[position_]->name;
    result_.isolation.clear();
    try {
      // A reload may have taken this backend from the client while it was retrying.
      context_.config.require_access(progress_.client.get(), result_.backend);
      backend().check_not_paused();
      ++result_.attempts;
      const ResolvedLimits limits = budget(needs.limits);
      SandboxPtr sandbox = co_await backend().lease(limits, needs, progress_);
      backend().note_success();
      result_.isolation = sandbox->isolation;
      co_return std::move(sandbox);
    } catch (const Error& error) {
      if (error.status() == Status::cancelled) throw;
      if (error.name() == kUnavailable) backend().note_failure(error.what());
      if (error.status() != Status::lost) {
        note_failure(error);
        continue;
      }
      if (!needs.is_idempotent) throw;
      note_code_may_have_run();
      note_failure(Error(kUnavailable, error.what(), Status::unavailable));
    }
  }
  throw all_failed();
}

ResolvedLimits Attempts::budget(const Limits& asked) const {
  return ResolvedLimits::resolve(*chain_.at(position_), asked)
      .stricter_of(ResolvedLimits::resolve(*chain_.front(), asked));
}

bool Attempts::note_failure(const Error& error) {
  const BackendConfig& current = *chain_.at(position_);
  const bool try_again = error.name() == kUnavailable && ++failures_here_ < current.retry.attempts;
  if (!try_again) {
    errors_.push_back(error);
    failures_here_ = 0;
    ++position_;
  }
  if (position_ == chain_.size()) return false;
  context_.runtime.log(LogLevel::warning, "backend {}: {}; {}", current.name, error.what(),
                       try_again ? "trying again" : "falling back to " + chain_[position_]->name);
  return true;
}

// Doubles each time. The jitter keeps requests that failed together from returning together.
Task<> Attempts::back_off() {
  const RetryPolicy& retry = chain_[position_]->retry;
  const double jitter = 0.5 + (std::stoi(random_hex(4), nullptr, 16) / 131072.0);
  const std::chrono::duration<double, std::milli> longest =
      std::max(retry.max_backoff, retry.backoff);
  const auto delay = std::min(longest, retry.backoff * std::pow(2.0, failures_here_ - 1)) * jitter;
  const auto deadline = Clock::now() + std::chrono::ceil<Duration>(delay);
  while (Clock::now() < deadline && !progress_.cancelled()) {
    co_await progress_.waker->sleep_until(deadline);
  }
}

Error Attempts::all_failed() const {
  Strings reasons;
  for (size_t i = 0; i < errors_.size(); ++i) {
    reasons.push_back(fmt::format("backend {}: {}", quote(chain_[i]->name), errors_[i].what()));
  }
  if (code_may_have_run_) return {kSandboxLost, join(reasons, "; then "), Status::lost};
  // One that might work later says more than one that refuses.
  const auto telling = std::ranges::find(errors_, Status::unavailable, &Error::status);
  const Error& chosen = telling == errors_.end() ? errors_.front() : *telling;
  return {chosen.name(), join(reasons, "; then "), chosen.status()};
}

}  // namespace sandhost::detail

#include "sandbox/sandbox_pool.hpp"

#include <algorithm>
#include <utility>

namespace sandhost::detail {
namespace {

// After a `take`, upkeep waits for a tenth of the time that a refill needs, within these bounds.
constexpr Clock::duration kShortestRefillDelay = 3ms;
constexpr Clock::duration kLongestRefillDelay = 100ms;
constexpr Clock::duration kUpkeepDelayAfterRun = 300us;
// The delay keeps sandboxes that die as soon as they start from being remade in a tight loop.
constexpr Clock::duration kUpkeepDelayAfterDeath = 100ms;
// A pooled guest that takes longer than this to answer is replaced.
constexpr Duration kPingTimeout = 5s;

}  // namespace

SandboxPool::SandboxPool(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker)
    : factory_(std::move(factory)),
      breaker_(breaker),
      runtime_(factory_->plugin().runtime),
      backend_(factory_->plugin().backend),
      limits_(ResolvedLimits::resolve(backend_, {})),
      upkeep_(runtime_.loop, [this] { do_upkeep(); }) {
  factory_->on_new_revision = [this] { drop_stale(); };
}

bool SandboxPool::serves(const ResolvedLimits& limits, const Dictionary& env) const {
  return !is_stopped_ && env.empty() && limits.same_sandbox(limits_);
}

PoolLevel SandboxPool::level() const {
  return {backend_.name, ready_.size(), is_stopped_ ? 0 : backend_.pool};
}

Task<SandboxPtr> SandboxPool::take(CancelScope& scope) {
  wants_refill_ = true;
  const Clock::duration shortest = ready_.size() > 1 ? kShortestRefillDelay : 0ms;
  schedule_upkeep(ready_.empty() ? 0ms
                                 : std::clamp(refill_time_ / 10, shortest, kLongestRefillDelay));
  while (!ready_.empty()) {
    SandboxPtr sandbox = std::move(ready_.front());
    ready_.pop_front();
    sandbox->link().on_change = nullptr;
    sandbox->set_cleanup(scope.join_cleanup());
    const bool is_good = co_await is_usable(*sandbox, scope);
    if (is_good) co_return std::move(sandbox);
  }
  factory_->note_demand();
  co_return nullptr;
}

// The ping is what lets a sandbox that died in the pool be replaced. Once code has been sent,
// nobody can know whether it ran.
Task<bool> SandboxPool::is_usable(RunningSandbox& sandbox, CancelScope& scope) {
  const Channel ping(sandbox.link(), *scope.waker, Type::ping, {});
  // The revision is checked after the ping is sent, so that the two overlap.
  if (sandbox.stamp.revision != 0) {
    co_await factory_->refresh_revision(scope);
    if (sandbox.stamp.revision < factory_->revision()) co_return false;
  }
  const auto deadline = runtime_.loop.now() + std::min(kPingTimeout, backend_.start_timeout);
  while (!ping.is_over() && !sandbox.link().is_broken() && runtime_.loop.now() < deadline) {
    co_await scope.waker->sleep_until(deadline);
    scope.check_cancelled();
  }
  if (ping.outcome) co_return true;
  runtime_.log(LogLevel::info, "backend {}: replacing a pooled sandbox that does not answer",
               backend_.name);
  co_return false;
}

void SandboxPool::retire(SandboxPtr sandbox) {
  if (is_stopped_) return;
  retired_.push_back(std::move(sandbox));
  schedule_upkeep(kUpkeepDelayAfterRun);
}

void SandboxPool::fill() {
  wants_refill_ = true;
  while (!is_stopped_ && wants_refill_ && ready_.size() + refills_.size() < backend_.pool &&
         !breaker_.is_paused()) {
    runtime_.spawn(refill(shared_from_this()));
  }
}

Task<> SandboxPool::refill(std::shared_ptr<SandboxPool> /*keep_alive*/) {
  const auto scope = refills_.emplace(refills_.end(), runtime_.loop);
  try {
    co_await add_one(*scope);
  } catch (const std::exception& error) {
    // The next request tries again, and is told the reason if it fails too.
    if (std::exchange(wants_refill_, false) && !is_stopped_) {
      runtime_.log(LogLevel::info, "backend {}: cannot fill the pool: {}", backend_.name,
                   error.what());
    }
  }
  refills_.erase(scope);
}

Task<> SandboxPool::add_one(CancelScope& scope) {
  const auto began = runtime_.loop.now();
  co_await factory_->prepare(scope);
  const BackendTraits& traits = factory_->traits();
  // A backend that takes only whole requests, or none, cannot start a sandbox ahead of its request.
  if (traits.max_script_bytes != 0 || !traits.enforcement.refusal.empty()) {
    wants_refill_ = false;
    co_return;
  }
  SandboxPtr sandbox = co_await factory_->create_warm(limits_, scope);
  scope.check_cancelled();
  refill_time_ = runtime_.loop.now() - began;
  sandbox->link().on_change = [this] { schedule_upkeep(kUpkeepDelayAfterDeath); };
  ready_.push_back(std::move(sandbox));
  runtime_.log(LogLevel::debug, "backend {}: {} of {} ready in the pool", backend_.name,
               ready_.size(), backend_.pool);
}

void SandboxPool::schedule_upkeep(Clock::duration delay) {
  const auto due = runtime_.loop.now() + delay;
  if (!is_stopped_ && due < upkeep_.due()) upkeep_.set(due);
}

void SandboxPool::do_upkeep() {
  retired_.clear();
  std::erase_if(ready_, [](const SandboxPtr& each) { return !each->link().is_open(); });
  if (wants_refill_) fill();
}

void SandboxPool::drop_stale() {
  std::erase_if(
      ready_, [&](const SandboxPtr& each) { return each->stamp.revision < factory_->revision(); });
  schedule_upkeep(0ms);
}

void SandboxPool::stop() {
  is_stopped_ = true;
  factory_->on_new_revision = nullptr;
  upkeep_.cancel();
  for (BackgroundScope& each : refills_) each.cancel("the pool has stopped");
  ready_.clear();
  retired_.clear();
}

}  // namespace sandhost::detail

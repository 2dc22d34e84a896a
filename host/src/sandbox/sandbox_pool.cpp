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
// Forks are not warmed for this long after a request has found the pool half empty.
constexpr Duration kHurriedTime = 50ms;
// A pool grows to at most this many times its smallest size.
constexpr size_t kMaxGrowth = 4;
// A pool that has grown gives up the sandboxes that it has not needed for this long.
constexpr Duration kReviewInterval = 1min;

}  // namespace

SandboxPool::SandboxPool(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker,
                         SandboxKind kind, size_t size)
    : factory_(std::move(factory)),
      breaker_(breaker),
      runtime_(factory_->plugin().runtime),
      backend_(factory_->plugin().backend),
      kind_(std::move(kind)),
      has_own_template_(factory_->needs_own_template(kind_)),
      source_(factory_->source_for(kind_)),
      used_at_(runtime_.loop.now()),
      smallest_size_(size),
      size_(size),
      upkeep_(runtime_.loop, [this] { do_upkeep(); }),
      review_(runtime_.loop, [this] { shrink(); }) {}

PoolLevel SandboxPool::level() const {
  return {backend_.name, ready_.size(), is_stopped_ ? 0 : size_};
}

Task<SandboxPtr> SandboxPool::take(CancelScope& scope, HeadStart head_start) {
  wants_refill_ = true;
  used_at_ = runtime_.loop.now();
  if (source_ && 2 * ready_.size() <= size_) source_->hurried_until = used_at_ + kHurriedTime;
  const Clock::duration shortest = ready_.size() > 1 ? kShortestRefillDelay : 0ms;
  schedule_upkeep(ready_.empty() ? 0ms
                                 : std::clamp(refill_time_ / 10, shortest, kLongestRefillDelay));
  while (!ready_.empty()) {
    // The newest sandbox is the most likely to be still in the CPU's caches.
    SandboxPtr sandbox = std::move(ready_.back());
    ready_.pop_back();
    fewest_ready_ = std::min(fewest_ready_, ready_.size());
    sandbox->link().on_change = nullptr;
    sandbox->set_cleanup(scope.join_cleanup());
    const bool is_good = co_await is_usable(*sandbox, scope, head_start);
    if (is_good) co_return std::move(sandbox);
  }
  co_return nullptr;
}

Task<SandboxPtr> SandboxPool::make_now(CancelScope& scope) {
  return factory_->create_warm(kind_, source_, Urgency::awaited, scope);
}

// The ping is what lets a sandbox that died in the pool be replaced. Once code has been sent,
// nobody can know whether it ran.
Task<bool> SandboxPool::is_usable(RunningSandbox& sandbox, CancelScope& scope,
                                  const HeadStart& head_start) {
  const Channel ping(sandbox.link(), *scope.waker, Type::ping, {});
  if (head_start) head_start(sandbox);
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
  while (!is_stopped_ && wants_refill_ &&
         ready_.size() + refills_.size() < (on_settled ? 1 : size_) && !breaker_.is_paused()) {
    runtime_.spawn(refill(shared_from_this()));
  }
}

Task<> SandboxPool::refill(std::shared_ptr<SandboxPool> /*keep_alive*/) {
  const auto scope = refills_.emplace(refills_.end(), runtime_.loop);
  std::string failure;
  try {
    co_await add_one(*scope);
  } catch (const std::exception& error) {
    failure = error.what();
    // The next request tries again, and is told the reason if it fails too.
    if (std::exchange(wants_refill_, false) && !is_stopped_ && !on_settled) {
      runtime_.log(LogLevel::info, "backend {}: cannot fill the pool: {}", backend_.name,
                   error.what());
    }
  }
  refills_.erase(scope);
  if (on_settled && !is_stopped_) {
    std::exchange(on_settled, nullptr)(failure);
    fill();
  }
  if (!is_stopped_ && failure.empty() && ready_.size() >= size_) grow();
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
  SandboxPtr sandbox = co_await factory_->create_warm(kind_, source_, Urgency::ahead, scope);
  scope.check_cancelled();
  refill_time_ = runtime_.loop.now() - began;
  sandbox->link().on_change = [this] { schedule_upkeep(kUpkeepDelayAfterDeath); };
  ready_.push_back(std::move(sandbox));
  runtime_.log(LogLevel::debug, "backend {}: {} of {} ready in the pool", backend_.name,
               ready_.size(), size_);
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

// The pool grows only once it has caught up. While the machine cannot keep pace, more sandboxes in
// the making would only slow the runs. One waiter at a time means just that, and is no burst.
void SandboxPool::grow() {
  const size_t missed = std::exchange(most_waiters_, 0);
  if (missed <= 1 || !factory_->traits().has_cheap_sandboxes()) return;
  fewest_ready_ = size_ = std::min(size_ + missed, smallest_size_ * kMaxGrowth);
  review_.set(runtime_.loop.now() + kReviewInterval);
  fill();
}

void SandboxPool::shrink() {
  size_ -= std::min(fewest_ready_, size_ - smallest_size_);
  while (ready_.size() > size_) ready_.pop_front();
  fewest_ready_ = size_;
  if (size_ > smallest_size_) review_.set(runtime_.loop.now() + kReviewInterval);
}

void SandboxPool::drop_stale() {
  std::erase_if(
      ready_, [&](const SandboxPtr& each) { return each->stamp.revision < factory_->revision(); });
  schedule_upkeep(0ms);
}

void SandboxPool::stop() {
  is_stopped_ = true;
  upkeep_.cancel();
  review_.cancel();
  for (BackgroundScope& each : refills_) each.cancel("the pool has stopped");
  ready_.clear();
  retired_.clear();
}

}  // namespace sandhost::detail

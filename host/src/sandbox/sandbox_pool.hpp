// Keeps warm sandboxes ready, so that most requests do not wait for one to start.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "sandbox/circuit_breaker.hpp"
#include "sandbox/sandbox_factory.hpp"

namespace sandhost::detail {

// Each backend has a pool, whose sandboxes have the backend's own limits and no extra environment.
// Make the pool with make_shared, use it only on the loop, and call `stop` before letting go of it.
//
// The pool refills itself and destroys used sandboxes a moment after a request, so that this
// upkeep does not compete for a CPU with a short run or with its caller.
class SandboxPool : public std::enable_shared_from_this<SandboxPool> {
 public:
  // The pool is not refilled while `breaker` is paused. The breaker must live until `stop`.
  SandboxPool(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker);

  bool is_stopped() const { return is_stopped_; }
  // Returns whether a pooled sandbox is the same as one made with these limits and variables.
  bool serves(const ResolvedLimits& limits, const Dictionary& env) const;
  // Returns a sandbox whose guest has just answered, or null if the pool has none. Either way a
  // refill is scheduled. Throws Error if `scope` is cancelled or the plugin does not answer.
  Task<SandboxPtr> take(CancelScope& scope);
  // Takes a used sandbox, and destroys it during the next upkeep.
  void retire(SandboxPtr sandbox);

  // Starts to make sandboxes until the pool is full. After a failure, the pool waits for the next
  // `take` before it tries again.
  void fill();
  // Empties the pool for good, and cancels the sandboxes that are on their way to it.
  void stop();
  // Returns how many sandboxes are ready, and how many the pool aims for.
  PoolLevel level() const;

 private:
  Task<> refill(std::shared_ptr<SandboxPool> keep_alive);
  Task<> add_one(CancelScope& scope);
  Task<bool> is_usable(RunningSandbox& sandbox, CancelScope& scope);
  void schedule_upkeep(Clock::duration delay);
  void do_upkeep();
  void drop_stale();

  const std::shared_ptr<SandboxFactory> factory_;
  const CircuitBreaker& breaker_;
  Runtime& runtime_;
  const BackendConfig& backend_;
  const ResolvedLimits limits_;
  bool is_stopped_ = false;
  bool wants_refill_ = false;

  std::deque<SandboxPtr> ready_;
  std::list<BackgroundScope> refills_;
  std::vector<SandboxPtr> retired_;
  // How long the newest sandbox took to make.
  Clock::duration refill_time_{};
  Timer upkeep_;
};

}  // namespace sandhost::detail

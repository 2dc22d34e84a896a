// Keeps warm sandboxes of one kind ready, so that most requests do not wait for one to start.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "sandbox/circuit_breaker.hpp"
#include "sandbox/sandbox_factory.hpp"

namespace sandhost::detail {

// Sends jobs with a pooled sandbox's ping, which saves them a round trip. The sandbox may yet be
// replaced, so they must run no code.
using HeadStart = std::function<void(RunningSandbox&)>;

// Make the pool with make_shared, use it only on the loop, and call `stop` before letting go of it.
//
// The pool refills itself and destroys used sandboxes a moment after a request, so that this
// upkeep does not compete for a CPU with a short run or with its caller. Where idle sandboxes are
// cheap, it grows by the number of requests that a burst left waiting together, and later shrinks
// by the number of sandboxes that went unused.
class SandboxPool : public std::enable_shared_from_this<SandboxPool> {
 public:
  // Counts a request that found the pool empty, for as long as it waits for another sandbox.
  class Waiter {
   public:
    explicit Waiter(SandboxPool& pool) : pool_(pool) {
      pool_.most_waiters_ = std::max(pool_.most_waiters_, ++pool_.waiters_);
    }
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;
    ~Waiter() { --pool_.waiters_; }

   private:
    SandboxPool& pool_;
  };

  // The pool never aims for fewer than `size`. It is not refilled while `breaker` is paused. The
  // breaker must live until `stop`.
  SandboxPool(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker,
              SandboxKind kind, size_t size);

  const SandboxKind& kind() const { return kind_; }
  bool is_stopped() const { return is_stopped_; }
  // Returns when the pool was last asked for a sandbox, or else when it was made.
  Clock::time_point used_at() const { return used_at_; }
  // Returns whether the pool's sandboxes come from a template that no other pool uses.
  bool has_own_template() const { return has_own_template_; }
  uint64_t own_template_bytes() const { return has_own_template_ ? source_->memory_bytes : 0; }

  // Returns a sandbox whose guest has just answered, or null if the pool has none. Either way a
  // refill is scheduled. Throws Error if `scope` is cancelled or the plugin does not answer.
  Task<SandboxPtr> take(CancelScope& scope, HeadStart head_start = {});
  // Makes a sandbox of the pool's kind for a request that is waiting.
  Task<SandboxPtr> make_now(CancelScope& scope);
  // Takes a used sandbox, and destroys it during the next upkeep.
  void retire(SandboxPtr sandbox);

  // Starts to make sandboxes until the pool is full. After a failure, the pool waits for the next
  // `take` before it tries again.
  void fill();
  // Replaces the sandboxes that are older than the factory's revision.
  void drop_stale();
  // Empties the pool for good, and cancels the sandboxes that are on their way to it.
  void stop();
  // Returns how many sandboxes are ready, and how many the pool aims for.
  PoolLevel level() const;

  // The pool calls this once and clears it, when its first sandbox is ready or has failed. The
  // argument is the failure, or is empty. Until then the pool makes no second sandbox.
  std::function<void(const std::string&)> on_settled;

 private:
  Task<> refill(std::shared_ptr<SandboxPool> keep_alive);
  Task<> add_one(CancelScope& scope);
  Task<bool> is_usable(RunningSandbox& sandbox, CancelScope& scope, const HeadStart& head_start);
  void schedule_upkeep(Clock::duration delay);
  void do_upkeep();
  void grow();
  void shrink();

  const std::shared_ptr<SandboxFactory> factory_;
  const CircuitBreaker& breaker_;
  Runtime& runtime_;
  const BackendConfig& backend_;
  const SandboxKind kind_;
  const bool has_own_template_;
  // The source is null if the sandboxes are not forks.
  const std::shared_ptr<ForkSource> source_;
  bool is_stopped_ = false;
  bool wants_refill_ = false;
  Clock::time_point used_at_;

  const size_t smallest_size_;
  size_t size_;
  // The number of waiters now, and the most that there have been since the pool was last full.
  size_t waiters_ = 0;
  size_t most_waiters_ = 0;
  // The fewest sandboxes that have been ready since the size last changed or was reviewed.
  size_t fewest_ready_ = 0;

  std::deque<SandboxPtr> ready_;
  std::list<BackgroundScope> refills_;
  std::vector<SandboxPtr> retired_;
  // How long the newest sandbox took to make.
  Clock::duration refill_time_{};
  Timer upkeep_;
  Timer review_;
};

}  // namespace sandhost::detail

// Keeps a pool for each kind of sandbox that a backend's requests use.
#pragma once

#include <memory>
#include <vector>

#include "sandbox/kind_history.hpp"
#include "sandbox/sandbox_pool.hpp"

namespace sandhost::detail {

// The *usual* pool has the backend's own limits and warm language, and lasts as long as the set.
// Where idle sandboxes are cheap, a kind that recurs gets an *extra* pool until it falls out of
// use. Use the set only on the loop.
class PoolSet {
 public:
  // No pool is refilled while `breaker` is paused. The breaker must outlive the set.
  PoolSet(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker);
  PoolSet(const PoolSet&) = delete;
  PoolSet& operator=(const PoolSet&) = delete;
  ~PoolSet() { stop(); }

  SandboxPool& usual() const { return *usual_; }
  bool is_stopped() const { return usual_->is_stopped(); }

  // Returns a sandbox that has the limits of `wanted`, and as much of the rest as is quick to get.
  // Its imports are a prefix of the wanted ones. Throws as SandboxFactory's methods do.
  Task<SandboxPtr> acquire(const SandboxKind& wanted, CancelScope& scope,
                           HeadStart head_start = {});
  // Records that a run would have liked a sandbox of this kind. Pass imports only if they succeeded
  // in that run, since a template will make them without the run's limits.
  void learn(const SandboxKind& wanted);

  // Empties every pool for good.
  void stop();
  // Returns how many sandboxes are ready in all the pools, and how many they aim for.
  PoolLevel level() const;

 private:
  using PoolPtr = std::shared_ptr<SandboxPool>;

  PoolPtr best_pool_for(const SandboxKind& wanted) const;
  Task<SandboxPtr> try_fork(SandboxPool& pool, CancelScope& scope);
  void add_extra(const SandboxKind& kind);
  void settle(SandboxPool& pool, const std::string& failure);
  std::string make_room_for_template(const SandboxPool& pool);
  bool drop_idlest(bool needs_template);
  void drop(SandboxPool& pool);
  void drop_expired();
  void drop_extras();

  const std::shared_ptr<SandboxFactory> factory_;
  const CircuitBreaker& breaker_;
  Runtime& runtime_;
  const BackendConfig& backend_;
  const PoolPtr usual_;
  std::vector<PoolPtr> extras_;
  KindHistory history_;
  Timer expiry_;
};

}  // namespace sandhost::detail

// Puts together the parts that serve one backend: its plugin, factory, pools, circuit breaker,
// transport and memory budget.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "sandbox/pool_set.hpp"
#include "transport/transport.hpp"

namespace sandhost::detail {

// What sandboxes queue for. It outlasts a reload, so that sandboxes from before that still count.
struct SharedResources {
  // The memory budget of each backend, by its name.
  std::map<std::string, FairSemaphore> memory;
  CpuQueue cpus;
};

// Supplies the sandboxes of one backend. Use it only on the loop. Its sandboxes may outlive it.
class SandboxProvider {
 public:
  // `backend` must be part of `config`. `resources` must outlive every sandbox. Without `warm`
  // there is no pool.
  SandboxProvider(Runtime& runtime, std::shared_ptr<const Config> config,
                  const BackendConfig& backend, SharedResources& resources, bool warm);
  SandboxProvider(const SandboxProvider&) = delete;
  SandboxProvider& operator=(const SandboxProvider&) = delete;

  // Waits for room in the memory budget, and returns a sandbox that no other request has used.
  // Throws Error as Transport::acquire does.
  Task<SandboxPtr> lease(const SandboxNeeds& needs, const ResolvedLimits& limits,
                         OperationState& operation);

  // Returns the transport that runs requests in leased sandboxes. Call it only after a lease.
  Transport& transport() { return *transport_; }
  SandboxFactory& factory() { return *factory_; }
  PoolSet& pools() { return pools_; }
  const PoolSet& pools() const { return pools_; }
  CircuitBreaker& breaker() { return breaker_; }

 private:
  void choose_transport();
  Task<FairSemaphore::Permit> reserve_memory(const ResolvedLimits& limits,
                                             OperationState& operation);

  const Config& config_;
  const BackendConfig& backend_;
  SharedResources& resources_;
  // The budget is null until the first lease that needs it.
  FairSemaphore* memory_ = nullptr;
  CircuitBreaker breaker_;
  const std::shared_ptr<SandboxFactory> factory_;
  PoolSet pools_;
  // The transport is null until the backend has been probed.
  std::unique_ptr<Transport> transport_;
};

}  // namespace sandhost::detail

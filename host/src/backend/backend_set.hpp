// The backends of one config.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/sandbox_provider.hpp"

namespace sandhost::detail {

// Holds a config and a provider for each of its backends that has been used. A reload makes a new
// set, and the actions and sessions that began under the old one share it until they end. Use it
// only on the loop.
class BackendSet {
 public:
  // `resources` must outlive every sandbox. Without `warm`, no backend has a pool.
  BackendSet(Runtime& host, std::shared_ptr<const Config> shared_config, SharedResources& resources,
             bool warm)
      : runtime(host),
        config(*shared_config),
        shared_config_(std::move(shared_config)),
        resources_(resources),
        warm_(warm) {}

  // Returns the provider of `backend`, which must be part of `config`, and makes it on first use.
  SandboxProvider& provider(const BackendConfig& backend) {
    return providers_.try_emplace(backend.name, runtime, shared_config_, backend, resources_, warm_)
        .first->second;
  }

  // Empties every pool for good. Sandboxes are made on demand from then on.
  void stop_pools() {
    warm_ = false;
    for (auto& [name, each] : providers_) each.pool().stop();
  }

  std::vector<PoolLevel> pool_levels() const {
    std::vector<PoolLevel> levels;
    levels.reserve(providers_.size());
    for (const auto& [name, each] : providers_) levels.push_back(each.pool().level());
    return levels;
  }

  Runtime& runtime;
  const Config& config;

 private:
  const std::shared_ptr<const Config> shared_config_;
  SharedResources& resources_;
  bool warm_;
  std::map<std::string, SandboxProvider> providers_;
};

using BackendSetPtr = std::shared_ptr<BackendSet>;

}  // namespace sandhost::detail

// The backends of one config.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "backend/sandbox_provider.hpp"
#include "config/candidates.hpp"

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
    return provider(Candidate{&backend, &backend});
  }
  // Does the same for a backend with another policy or image, which has a provider of its own.
  SandboxProvider& provider(const Candidate& candidate);

  // Empties every pool for good. Sandboxes are made on demand from then on.
  void stop_pools() {
    warm_ = false;
    for (auto& [key, each] : providers_) each.pools().stop();
  }

  // Returns one level for each backend that has been used, which adds up its providers' pools.
  std::vector<PoolLevel> pool_levels() const;

  Runtime& runtime;
  const Config& config;

 private:
  const std::shared_ptr<const Config> shared_config_;
  SharedResources& resources_;
  bool warm_;
  // The key is a backend's name, a policy and an image.
  std::map<std::tuple<std::string, const Policy*, std::string>, SandboxProvider> providers_;
};

using BackendSetPtr = std::shared_ptr<BackendSet>;

}  // namespace sandhost::detail

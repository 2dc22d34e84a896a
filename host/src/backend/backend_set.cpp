#include "backend/backend_set.hpp"

#include <utility>

namespace sandhost::detail {

SandboxProvider& BackendSet::provider(const Candidate& candidate) {
  const std::string& name = candidate.backend->name;
  const std::tuple key{name, candidate.policy_from->policy.get(), candidate.image};
  if (const auto found = providers_.find(key); found != providers_.end()) return found->second;
  std::shared_ptr<const Config> owner = shared_config_;
  if (!candidate.is_plain()) {
    // A backend's config must be part of a Config, which its plugin and sandboxes keep alive.
    auto changed = std::make_shared<Config>(config);
    changed->backends.at(name) = candidate.configured();
    owner = std::move(changed);
  }
  return providers_.try_emplace(key, runtime, owner, owner->backends.at(name), resources_, warm_)
      .first->second;
}

std::vector<PoolLevel> BackendSet::pool_levels() const {
  std::vector<PoolLevel> levels;
  for (const auto& [key, each] : providers_) {
    const PoolLevel level = each.pools().level();
    if (levels.empty() || levels.back().backend != level.backend) levels.push_back({level.backend});
    levels.back().ready += level.ready;
    levels.back().size += level.size;
  }
  return levels;
}

}  // namespace sandhost::detail

#include "policy/comparison.hpp"

#include <algorithm>

#include "policy/overlap.hpp"

namespace sandhost::detail {
namespace {

std::string_view section_of(const Policy* policy, const std::string& key) {
  if (!policy || !policy->sections.contains(key)) return {};
  return policy->sections.at(key);
}

bool can_carry(const Endpoint& endpoint, const Credential::Scope& scope) {
  return !endpoint.is_opaque() && !endpoint.is_blocked &&
         std::ranges::count(endpoint.ports, scope.port) > 0 &&
         (!endpoint.host || hosts_overlap(endpoint.host->pattern(), scope.host.pattern()));
}

}  // namespace

bool is_no_wider(const Policy* policy, const Policy* other) {
  if (policy == other) return true;
  const auto is_same = [&](const std::string& key) {
    return section_of(policy, key) == section_of(other, key);
  };
  const bool has_network = policy && policy->has_network();
  if (has_network && !(is_same("network_policies") && is_same("network_middlewares"))) return false;
  return !other || std::ranges::all_of(keys_of(other->sections), [&](const std::string& key) {
    return key == "version" || key.starts_with("network_") || is_same(key);
  });
}

bool lets_out(const Policy* policy, const Credential& credential) {
  return policy && std::ranges::any_of(policy->endpoints, [&](const Endpoint& endpoint) {
           return std::ranges::any_of(credential.scopes, [&](const Credential::Scope& scope) {
             return can_carry(endpoint, scope);
           });
         });
}

}  // namespace sandhost::detail

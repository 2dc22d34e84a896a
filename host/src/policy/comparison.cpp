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

// An entry that only `other` has must be for other hosts, or its deny rules could make it narrower.
bool has_network_within(const Policy& policy, const Policy& other) {
  const auto is_repeated = [&](const auto& section) {
    return !section.first.starts_with("network_") ||
           section.second == section_of(&other, section.first);
  };
  const auto adds_other_hosts = [&](const Endpoint& added) {
    return std::ranges::count(policy.endpoints, added.name, &Endpoint::name) > 0 ||
           std::ranges::none_of(policy.endpoints, [&](const Endpoint& own) {
             return !own.host || !added.host ||
                    hosts_overlap(own.host->pattern(), added.host->pattern());
           });
  };
  return std::ranges::all_of(policy.sections, is_repeated) &&
         section_of(&policy, "network_middlewares") == section_of(&other, "network_middlewares") &&
         std::ranges::all_of(other.endpoints, adds_other_hosts);
}

}  // namespace

bool is_no_wider(const Policy* policy, const Policy* other) {
  if (policy == other) return true;
  if (policy && policy->has_network() && !(other && has_network_within(*policy, *other)))
    return false;
  return !other || std::ranges::all_of(other->sections, [&](const auto& section) {
    const auto& [key, json] = section;
    return key == "version" || key.starts_with("network_") || json == section_of(policy, key);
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

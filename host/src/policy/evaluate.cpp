// Evaluates a policy for a connection, a request or an address.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "base/error_text.hpp"
#include "policy/policy.hpp"

namespace sandhost::detail {
namespace {

constexpr const char* kControlPortReason =
    "it is a cluster's control port, which no rule can allow";
// These ports belong to etcd, the Kubernetes API server and the kubelet.
constexpr std::array<uint16_t, 5> kControlPorts{2379, 2380, 6443, 10250, 10255};

bool any_matches(const std::vector<Glob>& patterns, std::string_view text) {
  return std::ranges::any_of(patterns, [&](const Glob& each) { return each.matches(text); });
}

// A symlink's path matches only an entry that spells it exactly, and never a pattern.
bool names_program(const std::vector<Glob>& binaries, std::string_view path) {
  if (!path.starts_with(protocol::kAliasMark)) return any_matches(binaries, path);
  return std::ranges::count(binaries, path.substr(1), &Glob::pattern) > 0;
}

bool is_control_port(uint16_t port) {
  return std::ranges::count(kControlPorts, port) > 0;
}

// Returns whether a query parameter that a rule looks at has a NUL in its value. A gateway cannot
// match such a value, and a server may take the NUL for the value's end.
bool has_nul_in_checked_value(const Endpoint& endpoint, const Target& target) {
  return std::ranges::any_of(target.parameters, [&](const auto& parameter) {
    const auto checks_parameter = [&](const Rule& rule) {
      return rule.query.contains(parameter.first);
    };
    return parameter.second.find('\0') != std::string::npos &&
           (std::ranges::any_of(endpoint.allow, checks_parameter) ||
            std::ranges::any_of(endpoint.deny, checks_parameter));
  });
}

// Returns the endpoints whose settings hold for `path`. There are several only if they are equally
// specific.
std::vector<const Endpoint*> most_specific(const std::vector<const Endpoint*>& endpoints,
                                           const std::string& path) {
  std::vector<const Endpoint*> found;
  for (const Endpoint* each : endpoints) {
    if (!each->has_rules || !each->is_candidate_for(path)) continue;
    if (!found.empty() && each->specificity() > found[0]->specificity()) found.clear();
    if (found.empty() || each->specificity() == found[0]->specificity()) found.push_back(each);
  }
  return found;
}

// Returns whether `rule` matches a request. If a query parameter is repeated, an allow rule must
// match all of its values, and a deny rule need match only one.
bool rule_matches(const Rule& rule, const std::string& method, const Target& target,
                  bool is_deny_rule) {
  const std::string asked = lower_case(method);
  if (rule.method != "*" && rule.method != asked && !(rule.method == "get" && asked == "head"))
    return false;
  return rule.path.matches(target.path) && std::ranges::all_of(rule.query, [&](const auto& wanted) {
           size_t given = 0;
           size_t matching = 0;
           for (const auto& [key, value] : target.parameters) {
             given += key == wanted.first;
             matching += key == wanted.first && any_matches(wanted.second, value);
           }
           return matching > 0 && (is_deny_rule || matching == given);
         });
}

}  // namespace

bool Endpoint::is_candidate_for(std::string_view request_path) const {
  if (!path || path->matches_across_segments(request_path)) return true;
  const std::string_view pattern = path->pattern();
  return pattern.ends_with("/**") && request_path == pattern.substr(0, pattern.size() - 3);
}

size_t Endpoint::specificity() const {
  return path ? path->pattern().size() - std::ranges::count(path->pattern(), '*') : 0;
}

Grant Policy::grant(const Strings& binaries, const Destination& destination) const {
  Grant found{{.reason = "no rule allows " + destination.text()}};
  if (destination.was_respelled) {
    found.verdict.reason = "a host is matched as it is written; ask for " + destination.text();
    return found;
  }
  for (const Endpoint& each : endpoints) {
    if (std::ranges::count(each.ports, destination.port) == 0 ||
        (each.host && !each.host->matches(destination.host)))
      continue;
    if (std::ranges::any_of(binaries, [&](const std::string& path) {
          return names_program(each.binaries, path);
        })) {
      found.endpoints.push_back(&each);
      continue;
    }
    Strings allowed;
    for (const Glob& binary : each.binaries) allowed.push_back(binary.pattern());
    found.verdict.reason = fmt::format(
        "{} may not reach {}; {} allows {}",
        binaries.empty() ? "an unknown program" : quote(binaries[0]), destination.text(), each.name,
        allowed.empty() ? "no program" : "only " + join(allowed, ", "));
  }
  if (found.endpoints.empty()) return found;
  if (const auto blocked = std::ranges::find_if(found.endpoints, &Endpoint::is_blocked);
      blocked != found.endpoints.end()) {
    return {{.reason = (*blocked)->name +
                       " is blocked, because its `allowed_ips` has a loopback, link-local or "
                       "metadata address; narrow that list"}};
  }
  const auto may_be_private = [](const Endpoint* each) {
    return each->has_exact_host || !each->allowed_ips.empty();
  };
  if (is_control_port(destination.port) && std::ranges::any_of(found.endpoints, may_be_private))
    return {{.reason = kControlPortReason}};
  found.verdict = {.is_allowed = true, .rule = found.endpoints[0]->name};
  return found;
}

bool Grant::has_rules() const {
  return std::ranges::any_of(endpoints, &Endpoint::has_rules);
}

bool Grant::is_opaque() const {
  return !has_rules() && std::ranges::any_of(endpoints, &Endpoint::is_opaque);
}

Verdict Grant::check_request(const std::string& method, const Target& target) const {
  if (!has_rules()) return verdict;
  if (target.denial_reason) return {.reason = target.denial_reason};
  const std::string request = method + " " + quote(target.path);
  std::vector<const Endpoint*> with_rules;
  std::ranges::copy_if(endpoints, std::back_inserter(with_rules), [&](const Endpoint* each) {
    return each->has_rules && (!each->path || each->path->matches(target.path));
  });
  // A setting relaxes the checks only if the most specific endpoints and all of those whose rules
  // apply have it.
  std::vector<const Endpoint*> with_settings = most_specific(endpoints, target.path);
  if (with_settings.empty())
    return {.reason = fmt::format("no rule of {} allows {}", endpoints[0]->name, request)};
  with_settings.insert(with_settings.end(), with_rules.begin(), with_rules.end());
  if (std::ranges::any_of(with_rules, [&](const Endpoint* each) {
        return has_nul_in_checked_value(*each, target);
      }))
    return {.reason = "a value in the query has a NUL"};
  if (target.has_encoded_slash &&
      !(std::ranges::all_of(with_settings, &Endpoint::allows_encoded_slash))) {
    return {.reason = "the path has %2F, and the endpoint does not have `allow_encoded_slash`"};
  }
  const bool only_audits =
      !with_rules.empty() && std::ranges::all_of(with_settings, &Endpoint::only_audits);
  for (const bool is_deny_rule : {true, false}) {
    for (const Endpoint* endpoint : with_rules) {
      for (const Rule& rule : is_deny_rule ? endpoint->deny : endpoint->allow) {
        if (!rule_matches(rule, method, target, is_deny_rule)) continue;
        if (!is_deny_rule) return {.is_allowed = true, .rule = rule.name};
        return {only_audits, only_audits, rule.name,
                fmt::format("{} is denied by {}", request, rule.name)};
      }
    }
  }
  return {only_audits,
          only_audits,
          {},
          fmt::format("no rule of {} allows {}",
                      (with_rules.empty() ? endpoints : with_rules)[0]->name, request)};
}

Verdict Grant::check_address(const IpAddress& address, uint16_t port) const {
  const AddressClass address_class = classify(address);
  if (address_class == AddressClass::forbidden)
    return {.reason =
                "it is at a loopback, link-local or metadata address, which no rule can allow"};
  if (address_class != AddressClass::global && is_control_port(port))
    return {.reason = kControlPortReason};
  bool has_list = false;
  for (const Endpoint* each : endpoints) {
    has_list |= !each->allowed_ips.empty();
    const auto contains_address = [&](const IpNetwork& network) {
      return network.contains(address);
    };
    if (std::ranges::any_of(each->allowed_ips, contains_address)) return verdict;
  }
  if (has_list) return {.reason = "it is at an address outside `allowed_ips`"};
  if (address_class == AddressClass::global ||
      std::ranges::any_of(endpoints, &Endpoint::has_exact_host))
    return verdict;
  return {
      .reason =
          "it is at a private address, which needs its exact host or `allowed_ips` in the policy"};
}

}  // namespace sandhost::detail

#include "policy/overlap.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "policy/gateway_rules.hpp"
#include "posix/strings.hpp"

namespace sandhost::detail {
namespace {

// Returns whether some sequence matches both patterns. The item `run` stands for any number of
// items, and `can_coincide` says whether two other items can match the same one.
template <class Pattern>
bool sequences_overlap(const Pattern& left, const Pattern& right,
                       const typename Pattern::value_type& run, const auto& can_coincide) {
  // Element j of row i says whether the first i and the first j items can match the same prefix.
  std::vector<char> row(right.size() + 1);
  row[0] = 1;
  for (size_t i = 0;; ++i) {
    std::vector<char> next(row.size());
    for (size_t j = 0; j < row.size(); ++j) {
      if (!row[j]) continue;
      const bool has_left = i < left.size();
      const bool has_right = j < right.size();
      if ((has_left && left[i] == run) || (has_right && right[j] == run)) {
        next[j] = 1;
        if (has_right) row[j + 1] = 1;
      } else if (has_left && has_right && can_coincide(left[i], right[j])) {
        next[j + 1] = 1;
      }
    }
    if (i == left.size()) return row.back();
    if (std::ranges::count(next, 1) == 0) return false;
    row = std::move(next);
  }
}

// Here `*` and `?` match any characters, including a separator.
bool patterns_overlap(std::string_view left, std::string_view right) {
  // Most patterns differ before their first wildcard, which is quick to see.
  const auto [in_left, in_right] = std::ranges::mismatch(left, right);
  const size_t same = in_left - left.begin();
  if (in_left != left.end() && in_right != right.end() && same < left.find_first_of("*?") &&
      same < right.find_first_of("*?")) {
    return false;
  }
  return sequences_overlap(left, right, '*', [](char one, char other) {
    return one == other || one == '?' || other == '?';
  });
}

// A gateway takes `**/` for one wildcard when it compares two endpoints' paths.
std::string comparable_path(const Endpoint& endpoint) {
  std::string path = endpoint.path ? endpoint.path->pattern() : "*";
  for (size_t at = 0; (at = path.find("**/", at)) != std::string::npos;) path.erase(at + 1, 2);
  return path;
}

bool paths_overlap(const Endpoint& one, const Endpoint& other) {
  return patterns_overlap(comparable_path(one), comparable_path(other));
}

// A gateway compares the entries as they are written, so 10.0.0.1 differs from 10.0.0.1/32.
std::set<std::string> written_networks(const Node& node) {
  std::set<std::string> all;
  for (const Node& each : node["allowed_ips"].children) all.insert(lower_case(each.text));
  return all;
}

// Returns whether a gateway could take a request's settings from this endpoint. One that has
// nothing but a destination never competes.
bool has_request_settings(const WrittenEndpoint& written) {
  const std::string& protocol = written.node["protocol"].text;
  return (!protocol.empty() && protocol != "tcp") || written.endpoint.skips_tls ||
         !written.endpoint.allowed_ips.empty() || !written.node["credential_binding"].is_null();
}

// Returns the settings by their keys, with the defaults filled in.
std::map<std::string, std::string> request_settings(const Node& node) {
  const auto text_or = [](const Node& value, const char* otherwise) {
    return value.text.empty() || value.text == "0" ? otherwise : value.text;
  };
  constexpr const char* kBodyBytes = "65536";
  const std::string& protocol = node["protocol"].text;
  std::map<std::string, std::string> all{
      {"`enforcement`", text_or(node["enforcement"], protocol.empty() ? "audit" : "enforce")},
      {"`credential_binding`", node["credential_binding"]["provider"].text}};
  for (const char* key :
       {"allow_encoded_slash", "websocket_credential_rewrite", "request_body_credential_rewrite",
        "credential_signing", "signing_service", "signing_region"})
    all["`" + std::string(key) + "`"] = text_or(node[key], "false");
  if (protocol == "websocket") all["having GraphQL rules"] = has_graphql_policy(node) ? "yes" : "";
  if (protocol == "graphql")
    all["`graphql_max_body_bytes`"] = text_or(node["graphql_max_body_bytes"], kBodyBytes);
  if (protocol == "mcp" || protocol == "json-rpc") {
    const Node& options = node["mcp"].is_null() ? node["json_rpc"] : node["mcp"];
    all["`max_body_bytes`"] = text_or(options["max_body_bytes"], kBodyBytes);
    all["`strict_tool_names`"] = text_or(node["mcp"]["strict_tool_names"], "true");
  }
  return all;
}

std::string find_request_difference(const Node& one, const Node& other) {
  if (one["protocol"].text != other["protocol"].text) return "`protocol`";
  const auto others = request_settings(other);
  for (const auto& [key, value] : request_settings(one)) {
    if (others.at(key) != value) return key;
  }
  return {};
}

// On a gateway, `audit` on the narrower endpoint would allow what the wider one denies.
bool voids_denials(const Endpoint& narrow, const Endpoint& wide) {
  if (narrow.specificity() <= wide.specificity()) return false;
  return narrow.only_audits && !wide.only_audits && !wide.deny.empty() &&
         (paths_overlap(narrow, wide) || narrow.is_candidate_for(wide.path->pattern()));
}

// Returns something on which two endpoints for one host must agree and do not, or nothing.
std::string find_difference(const WrittenEndpoint& earlier, const WrittenEndpoint& later) {
  const Endpoint& one = earlier.endpoint;
  const Endpoint& other = later.endpoint;
  if (one.skips_tls != other.skips_tls) return "`tls: skip`";
  if (one.is_tcp != other.is_tcp) return "`protocol: tcp`";
  if (written_networks(earlier.node) != written_networks(later.node)) return "`allowed_ips`";
  if (voids_denials(one, other) || voids_denials(other, one)) return "`enforcement`";
  if (!has_request_settings(earlier) || !has_request_settings(later) ||
      one.specificity() != other.specificity())
    return {};
  // The paths are compared last, because that is the slowest step.
  const std::string difference = find_request_difference(earlier.node, later.node);
  return !difference.empty() && paths_overlap(one, other) ? difference : "";
}

}  // namespace

bool hosts_overlap(std::string_view left, std::string_view right) {
  // An allowlist can have thousands of hosts, nearly all without a wildcard or with another ending.
  const auto ending = [](std::string_view host) {
    return host.substr(host.find_last_of("*?") + 1);
  };
  if (!ending(left).ends_with(ending(right)) && !ending(right).ends_with(ending(left)))
    return false;
  // A label `**` stands for one label, and then for any number more.
  const auto labels_of = [](std::string_view host) {
    Strings labels;
    for (const std::string& label : split(host, '.')) {
      if (label == "**") labels.emplace_back("*");
      labels.push_back(label);
    }
    return labels;
  };
  return sequences_overlap(labels_of(left), labels_of(right), "**", patterns_overlap);
}

std::string find_conflict(const WrittenEndpoint& earlier, const WrittenEndpoint& later) {
  const Endpoint& one = earlier.endpoint;
  const Endpoint& other = later.endpoint;
  if (std::ranges::find_first_of(one.ports, other.ports) == one.ports.end()) return {};
  if (one.host && other.host && !hosts_overlap(one.host->pattern(), other.host->pattern()))
    return {};
  const std::string difference = find_difference(earlier, later);
  if (difference.empty()) return {};
  return "this overlaps " + one.name + ", and they differ in " + difference +
         "; make them agree, or give them hosts or ports that do not overlap";
}

}  // namespace sandhost::detail

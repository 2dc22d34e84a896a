// Implements Policy::load, which builds a policy from its document.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>
#include <vector>

#include "base/error_text.hpp"
#include "base/json.hpp"
#include "document/schema.hpp"
#include "policy/gateway_rules.hpp"
#include "policy/middlewares.hpp"
#include "policy/native.hpp"
#include "policy/overlap.hpp"
#include "policy/patterns.hpp"
#include "policy/policy.hpp"
#include "policy_schema.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxPaths = 256;
// The proxy enforces these keys of an endpoint or a rule. Any other key needs a gateway.
const Strings kEnforcedKeys{"host",     "port",       "ports",       "path",
                            "protocol", "tls",        "enforcement", "access",
                            "rules",    "deny_rules", "allowed_ips", "allow_encoded_slash",
                            "method",   "query"};

using Use = PatternReader::Use;

// A gateway blocks an endpoint that lists such a range, even for the range's other addresses.
bool has_blocked_addresses(const IpNetwork& network) {
  const auto contains = [&](const char* text) {
    const auto address = IpAddress::parse(text);
    return address && network.contains(*address);
  };
  return is_blocked_everywhere(network.prefix) || contains("127.0.0.1") ||
         contains("169.254.0.1") || contains("fe80::1");
}

Dictionary sections_of(const std::string& json) {
  Dictionary sections;
  const nlohmann::json whole = parse_json(json);
  for (const auto& [key, value] : whole.items()) {
    if (key != "network_policies") {
      sections[key] = value.dump();
      continue;
    }
    for (const auto& entry : value.items())
      sections[key + "." + entry.key()] = entry.value().dump();
  }
  return sections;
}

class PolicyLoader {
 public:
  Policy load(Node& document) {
    const std::string checked = apply_schema(document, kPolicySchema);
    policy_.json = native_policy(document, checked);
    policy_.sections = sections_of(policy_.json);
    read_confinement(document);
    for (const Node& entry : document["network_policies"].children) read_entry(entry);
    check_middlewares(document["network_middlewares"], policy_.endpoints);
    if (!document["network_middlewares"].children.empty())
      policy_.unenforceable.emplace_back("network_middlewares");
    return std::move(policy_);
  }

 private:
  static Strings read_paths(const Node& list, bool are_writable) {
    Strings paths;
    for (const Node& each : list.children) {
      const std::string& path = paths.emplace_back(each.text);
      if (!path.starts_with('/') || (path + "/").find("/../") != std::string::npos ||
          path.size() > protocol::kMaxPathBytes || path.find('\0') != std::string::npos) {
        each.reject("this must be an absolute path with no `..`");
      }
      if (are_writable && path.find_first_not_of("/.") == std::string::npos)
        each.reject("the root cannot be writable");
    }
    return paths;
  }

  // Reads a user or group id. Zero means the sandbox's own, whatever that is.
  static uint32_t read_id(const Node& node) {
    uint32_t id = 0;
    if (node.text.empty() || node.text == "sandbox") return id;
    const char* end = node.text.data() + node.text.size();
    if (std::from_chars(node.text.data(), end, id).ptr != end || id == 0 || id == UINT32_MAX)
      node.reject("this must be `sandbox`, or a number from 1 to 4294967294");
    return id;
  }

  void read_confinement(const Node& document) {
    const Node& files = document["filesystem_policy"];
    if (files["read_only"].children.size() + files["read_write"].children.size() > kMaxPaths)
      files.reject("this may have at most 256 paths in all");
    protocol::Confinement& confinement = policy_.confinement;
    confinement = {
        .restricts_files = !files.is_null(),
        .needs_landlock = document["landlock"]["compatibility"].text == "hard_requirement",
        .read_only = read_paths(files["read_only"], false),
        .read_write = read_paths(files["read_write"], true),
        .user = read_id(document["process"]["run_as_user"]),
        .group = read_id(document["process"]["run_as_group"])};
    if (files["include_workdir"].text == "true") confinement.read_write.emplace_back("/sandbox");
  }

  void note_unenforceable_keys(const Node& node) {
    for (const Node& child : node.children) {
      if (std::ranges::count(kEnforcedKeys, child.key) == 0 && child.text != "false")
        policy_.unenforceable.push_back(child.path);
    }
  }

  void warn_if_obsolete(const Node& node) {
    if (node.is_null()) return;
    policy_.warnings.push_back(node.path +
                               " has no effect, and newer gateways refuse a file that has it; "
                               "take it out");
  }

  void read_entry(const Node& entry) {
    if (entry.key.starts_with("_provider_"))
      entry.reject("a gateway keeps the names that begin with _provider_ for itself; rename this");
    // If the entry has deny rules, its `binaries` restrict: a program that they fail to match would
    // escape those rules wherever another entry allows it.
    const bool denies = std::ranges::any_of(entry["endpoints"].children, [](const Node& each) {
      return !each["deny_rules"].is_null();
    });
    std::vector<Glob> binaries;
    for (const Node& binary : entry["binaries"].children) {
      const Node& path = binary["path"];
      warn_if_obsolete(binary["harness"]);
      binaries.push_back(patterns_.binary(path, denies ? Use::restricts : Use::permits));
      if (path.text.find('*') == std::string::npos)
        policy_.confinement.binaries.push_back(path.text);
    }
    if (binaries.empty())
      policy_.warnings.push_back(entry.path + " has no `binaries`, so it allows nothing");
    for (const Node& node : entry["endpoints"].children) {
      Endpoint& endpoint =
          policy_.endpoints.emplace_back(Endpoint{.name = node.path, .binaries = binaries});
      read_destination(node, endpoint);
      read_rules(node, endpoint);
      note_unenforceable_keys(node);
      check_conflicts(node, endpoint);
    }
  }

  // Two exact hosts overlap only if they are the same, so a long allowlist takes linear time.
  void check_conflicts(const Node& node, const Endpoint& endpoint) {
    const auto compare_with = [&](const std::vector<size_t>& earlier) {
      for (const size_t i : earlier) {
        const std::string conflict =
            find_conflict({policy_.endpoints[i], *endpoint_nodes_[i]}, {endpoint, node});
        if (!conflict.empty()) node.reject(conflict);
      }
    };
    const std::string host = endpoint.has_exact_host ? lower_case(node["host"].text) : "";
    if (host.empty()) {
      for (const auto& [unused, earlier] : endpoints_by_host_) compare_with(earlier);
    } else {
      compare_with(endpoints_by_host_[""]);
      compare_with(endpoints_by_host_[host]);
    }
    endpoints_by_host_[host].push_back(endpoint_nodes_.size());
    endpoint_nodes_.push_back(&node);
  }

  void read_destination(const Node& node, Endpoint& endpoint) {
    if (!node["host"].text.empty()) endpoint.host = patterns_.host(node["host"]);
    endpoint.has_exact_host = endpoint.host && node["host"].text.find('*') == std::string::npos;
    for (const Node& port :
         node["ports"].children.empty() ? std::vector{node["port"]} : node["ports"].children) {
      if (port.is_null()) node.reject("this needs a `port`");
      endpoint.ports.push_back(static_cast<uint16_t>(std::stoi(port.text)));
    }
    if (!node["port"].is_null() &&
        std::ranges::count(endpoint.ports, std::stoi(node["port"].text)) == 0)
      node["port"].reject("this has no effect beside `ports`; add it to that list");
    for (const Node& each : node["allowed_ips"].children) {
      const auto network = IpNetwork::parse(each.text);
      if (!network)
        each.reject(quote(each.text) + " is not an address, or a range such as 10.0.0.0/8");
      if (has_blocked_addresses(*network)) {
        endpoint.is_blocked = true;
        policy_.warnings.push_back(each.path +
                                   " has a loopback or link-local address, which no rule "
                                   "can allow, so the whole endpoint is blocked; narrow it");
      } else if (classify(network->prefix) == AddressClass::forbidden) {
        each.reject("no rule can allow a multicast or metadata address; take this entry out");
      }
      endpoint.allowed_ips.push_back(*network);
    }
    if (!endpoint.host && endpoint.allowed_ips.empty())
      node.reject("this needs a `host`, or `allowed_ips`");
  }

  void read_rules(const Node& node, Endpoint& endpoint) {
    const std::string& protocol = node["protocol"].text;
    endpoint.has_rules = !protocol.empty() && protocol != "tcp";
    endpoint.is_tcp = protocol == "tcp";
    endpoint.skips_tls = node["tls"].text == "skip";
    if (!endpoint.skips_tls) warn_if_obsolete(node["tls"]);
    if (endpoint.is_tcp)
      policy_.warnings.push_back(node.path +
                                 " is reached only by a CONNECT to $HTTPS_PROXY, unless the "
                                 "backend enforces policies itself");
    for (const std::string key : {"access", "rules", "deny_rules", "path"}) {
      const bool allows_all = key == "access" && node[key].text == "full";
      if (!endpoint.has_rules && !node[key].is_null() && !allows_all)
        node[key].reject("this has no effect without `protocol: rest`");
      if (node[key].kind == Node::Shape::list && node[key].children.empty())
        node[key].reject("this is empty; give it a rule, or take it out");
    }
    check_gateway_endpoint(node);
    if (!endpoint.has_rules) return;
    if (!node["access"].is_null() && !node["rules"].is_null())
      node.reject("this has both `access` and `rules`; keep one");
    read_settings(node, endpoint);
    if (protocol != "rest") {
      policy_.unenforceable.push_back(node["protocol"].path + ": " + protocol);
      for (const Node& each : node["rules"].children)
        check_gateway_rule(each["allow"], Use::permits);
      for (const Node& each : node["deny_rules"].children) check_gateway_rule(each, Use::restricts);
      return;
    }
    // The endpoint allows every request, so the proxy has no need to read them.
    if (endpoint.skips_tls) {
      endpoint.has_rules = false;
      return;
    }

    const std::map<std::string, Strings> presets{
        {"", {}},
        {"read-only", {"get", "options"}},
        {"read-write", {"get", "options", "post", "put", "patch"}},
        {"full", {"*"}}};
    for (const std::string& method : presets.at(node["access"].text))
      endpoint.allow.push_back({node["access"].path, method, Glob("**", '/')});
    for (const Node& each : node["rules"].children)
      endpoint.allow.push_back(read_rule(each["allow"], each.path, Use::permits));
    for (const Node& each : node["deny_rules"].children)
      endpoint.deny.push_back(read_rule(each, each.path, Use::restricts));
  }

  void read_settings(const Node& node, Endpoint& endpoint) {
    const bool restricts =
        node["access"].text != "full" || !node["deny_rules"].is_null() || !node["path"].is_null();
    if (endpoint.skips_tls && restricts) {
      node["tls"].reject(
          "`skip` passes HTTPS unread, so no rule would hold; take it out, or take "
          "out `protocol` and the rules");
    }
    endpoint.only_audits = node["enforcement"].text == "audit";
    if (endpoint.only_audits) {
      policy_.warnings.push_back(node.path + " only audits: what breaks its rules still passes");
    } else if (node["protocol"].text == "sql") {
      node.reject("a gateway cannot enforce rules for `sql`; write `enforcement: audit`");
    }
    endpoint.allows_encoded_slash = node["allow_encoded_slash"].text == "true";
    const Use use = node["deny_rules"].is_null() ? Use::permits : Use::restricts;
    if (!node["path"].is_null()) endpoint.path = patterns_.endpoint_path(node["path"], use);
  }

  // Checks the patterns of a rule that only a gateway applies. They have the same pitfalls there.
  void check_gateway_rule(const Node& node, Use use) {
    if (!node["path"].text.empty()) patterns_.rule_path(node["path"], use);
    for (const Node& each : node["query"].children) patterns_.matcher(each, use);
    for (const Node* tool : {&node["tool"], &node["params"]["name"]}) {
      if (!tool->is_null()) PatternReader::check_matcher_shape(*tool);
    }
    for (const char* key : {"operation_name", "fields", "tool", "params"})
      check_values(node[key], use);
  }

  void check_values(const Node& node, Use use) {
    if (node.kind == Node::Shape::scalar) patterns_.value(node, use);
    for (const Node& each : node.children) check_values(each, use);
  }

  Rule read_rule(const Node& node, const std::string& name, Use use) {
    if (node["method"].text.empty() || node["path"].is_null())
      node.reject("a rule needs a `method` and a `path`");
    note_unenforceable_keys(node);
    Rule rule{name, patterns_.method(node["method"], use), patterns_.rule_path(node["path"], use)};
    for (const Node& each : node["query"].children)
      rule.query[each.key] = patterns_.matcher(each, use);
    return rule;
  }

  Policy policy_;
  // These are the nodes that policy_.endpoints were read from.
  std::vector<const Node*> endpoint_nodes_;
  // The endpoints' indexes, by their exact host. The others are under the empty string.
  std::map<std::string, std::vector<size_t>> endpoints_by_host_;
  PatternReader patterns_{policy_.warnings};
};

}  // namespace

Policy Policy::load(Node document) {
  return PolicyLoader().load(document);
}

}  // namespace sandhost::detail

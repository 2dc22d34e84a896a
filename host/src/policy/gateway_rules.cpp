#include "policy/gateway_rules.hpp"

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/strings.hpp"
#include "policy/address.hpp"
#include "policy/glob.hpp"
#include "posix/strings.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxDnsLabelBytes = 63;
constexpr size_t kMaxDnsNameBytes = 253;

// A gateway cannot tell an empty value from an absent one.
bool is_given(const Node& node) {
  return !node.text.empty() || !node.children.empty();
}

// Returns the first of `keys` that `node` gives a value, or null.
const Node* first_given(const Node& node, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (is_given(node[key])) return &node[key];
  }
  return nullptr;
}

bool has_wildcard(const Node& matcher) {
  return matcher.text.find_first_of("*?[]{}") != std::string::npos ||
         std::ranges::any_of(matcher.children, has_wildcard);
}

std::vector<const Node*> allow_rules(const Node& endpoint) {
  std::vector<const Node*> all;
  for (const Node& each : endpoint["rules"].children) all.push_back(&each["allow"]);
  return all;
}

std::vector<const Node*> all_rules(const Node& endpoint) {
  std::vector<const Node*> all = allow_rules(endpoint);
  for (const Node& each : endpoint["deny_rules"].children) all.push_back(&each);
  return all;
}

bool has_graphql_keys(const Node* rule) {
  return first_given(*rule, {"operation_type", "operation_name", "fields"}) != nullptr;
}

bool names_tool(const Node* rule) {
  return !(*rule)["tool"].is_null() || !(*rule)["params"]["name"].is_null();
}

bool allows_known_methods(const Node& endpoint) {
  return endpoint["mcp"]["allow_all_known_mcp_methods"].text == "true";
}

void check_tcp(const Node& endpoint) {
  const std::string& host = endpoint["host"].text;
  if (host.empty() || IpAddress::parse(host))
    endpoint.reject("`protocol: tcp` needs a host name; for an address, write `tls: skip` instead");
  const auto is_too_long = [](const std::string& label) {
    return label.size() > kMaxDnsLabelBytes;
  };
  if (host.size() > kMaxDnsNameBytes || std::ranges::any_of(split(host, '.'), is_too_long))
    endpoint["host"].reject("this is too long for a DNS name");
  const Strings allowed{
      "host", "port", "ports", "protocol", "tls", "allowed_ips", "allow_uninspected_credentials"};
  for (const Node& each : endpoint.children) {
    if (std::ranges::count(allowed, each.key) == 0 && is_given(each) && each.text != "false" &&
        each.text != "0")
      each.reject("`protocol: tcp` passes the bytes unread, and cannot have this; take it out");
  }
}

void check_signing(const Node& endpoint) {
  if (!is_given(endpoint["credential_signing"])) return;
  if (!is_given(endpoint["signing_service"]))
    endpoint["credential_signing"].reject("this needs a `signing_service`, such as s3");
  if (endpoint["request_body_credential_rewrite"].text == "true")
    endpoint["request_body_credential_rewrite"].reject(
        "a signed body cannot be rewritten; keep "
        "this or `credential_signing`");
}

void check_graphql_operation(const Node& rule) {
  const Strings types{"query", "mutation", "subscription", "*"};
  if (std::ranges::count(types, lower_case(rule["operation_type"].text)) == 0)
    rule.reject("this needs an `operation_type` of query, mutation, subscription or '*'");
  for (const Node& each : rule["fields"].children) {
    if (each.text.empty()) each.reject("a field's pattern cannot be empty");
  }
}

void check_websocket_rule(const Node& rule) {
  if (!has_graphql_keys(&rule)) return;
  if (const Node* key = first_given(rule, {"method", "path", "query"}))
    key->reject("a rule for a GraphQL operation cannot have this; give it a rule of its own");
  check_graphql_operation(rule);
}

void check_json_rpc_rule(const Node& rule) {
  if (!is_given(rule["method"])) rule.reject("this needs a `method`");
  if (rule["method"].text != "*" && has_wildcard(rule["method"]))
    rule["method"].reject("a JSON-RPC method cannot be a pattern; write one name, or '*'");
}

// Returns whether an MCP rule matches a call of any tool at all.
bool covers_every_tool(const Node& rule) try {
  return !names_tool(&rule) && Glob(rule["method"].text, '/').matches_across_segments("tools/call");
} catch (const std::invalid_argument&) {
  return false;
}

void check_mcp_rule(const Node& endpoint, const Node& rule) {
  const Node& method = rule["method"];
  if (!is_given(method) && !allows_known_methods(endpoint))
    rule.reject("this needs a `method`, unless `mcp.allow_all_known_mcp_methods` is true");
  if (has_wildcard(method) && !method.text.starts_with("tools/"))
    method.reject("an MCP method can be a pattern only after `tools/`; write a rule for each");
  if (names_tool(&rule) && is_given(method) && method.text != "tools/call")
    method.reject("a rule that names a tool must have the method tools/call");
  for (const Node& each : rule["params"].children) {
    if (each.key != "name") each.reject("a gateway matches only a tool's name, not its arguments");
    if (!rule["tool"].is_null()) each.reject("this means the same as `tool`; keep one");
  }
  const Node& tool = rule["tool"].is_null() ? rule["params"]["name"] : rule["tool"];
  if (has_wildcard(tool) && endpoint["mcp"]["strict_tool_names"].text == "false")
    tool.reject("a tool's name can be a pattern only with `mcp.strict_tool_names: true`");
}

void check_mcp(const Node& endpoint) {
  if (!is_given(endpoint["host"])) endpoint.reject("`protocol: mcp` needs a `host`");
  if (!is_given(endpoint["rules"]) && !allows_known_methods(endpoint))
    endpoint.reject("this needs `rules`, or `mcp: {allow_all_known_mcp_methods: true}`");
  const std::vector<const Node*> allowing = allow_rules(endpoint);
  const bool limits_tools = std::ranges::any_of(allowing, names_tool);
  for (const Node* rule : all_rules(endpoint)) {
    check_mcp_rule(endpoint, *rule);
    const bool allows_all =
        std::ranges::count(allowing, rule) > 0 && !is_given((*rule)["method"]) && !names_tool(rule);
    if (limits_tools && (allows_all || covers_every_tool(*rule))) {
      rule->reject(
          "this covers every tool, which defeats the rules that allow single tools; give it a "
          "`tool`, or take those rules out");
    }
  }
}

// Checks that an endpoint allows something, in a way that its protocol has.
void check_allowance(const Node& endpoint, const std::string& protocol) {
  const bool is_rpc = protocol == "mcp" || protocol == "json-rpc";
  if (is_rpc && is_given(endpoint["access"]))
    endpoint["access"].reject("`protocol: " + protocol + "` has no presets; write `rules`");
  if (protocol == "mcp" || is_given(endpoint["access"])) return;
  if (!is_given(endpoint["rules"]))
    endpoint.reject(is_rpc ? "this needs `rules`" : "this needs `access` or `rules`");
  const auto is_empty = [](const Node* rule) {
    return !first_given(*rule, {"method", "path", "command", "operation_type", "operation_name"});
  };
  if (std::ranges::all_of(allow_rules(endpoint), is_empty))
    endpoint["rules"].reject("none of these rules allows anything; say what each one matches");
}

void check_rule_keys(const Node& rule, const std::string& protocol) {
  if (const Node* key = first_given(rule, {"tool", "params"}); key && protocol != "mcp")
    key->reject("this is only for `protocol: mcp`");
  if (const Node* key = first_given(rule, {"path", "query"});
      key && (protocol == "mcp" || protocol == "json-rpc"))
    key->reject("a rule for `protocol: " + protocol +
                "` cannot have this; use the endpoint's `path`");
  if (protocol == "json-rpc") check_json_rpc_rule(rule);
  if (protocol == "graphql") check_graphql_operation(rule);
  if (protocol == "websocket") check_websocket_rule(rule);
}

}  // namespace

bool has_graphql_policy(const Node& endpoint) {
  return is_given(endpoint["graphql_persisted_queries"]) ||
         endpoint["persisted_queries"].text == "allow_registered" ||
         std::ranges::any_of(all_rules(endpoint), has_graphql_keys);
}

void check_gateway_endpoint(const Node& endpoint) {
  const std::string& protocol = endpoint["protocol"].text;
  if (protocol == "tcp") return check_tcp(endpoint);
  check_signing(endpoint);
  for (const Node& each : endpoint["graphql_persisted_queries"].children)
    check_graphql_operation(each);
  const Node* option = first_given(
      endpoint["mcp"], {"strict_tool_names", "allow_all_known_mcp_methods", "versions"});
  if (option && protocol != "mcp") option->reject("this is only for `protocol: mcp`");
  if (protocol.empty()) return;
  for (const Node* rule : all_rules(endpoint)) check_rule_keys(*rule, protocol);
  check_allowance(endpoint, protocol);
  if (protocol == "mcp") check_mcp(endpoint);
  if (protocol != "websocket" || !has_graphql_policy(endpoint)) return;
  for (const Node* rule : allow_rules(endpoint)) {
    if (lower_case((*rule)["method"].text) == "websocket_text")
      rule->reject("beside GraphQL rules, allow messages by their `operation_type` instead");
  }
}

}  // namespace sandhost::detail

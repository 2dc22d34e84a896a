#include "policy/native.hpp"

#include <nlohmann/json.hpp>

#include "policy/patterns.hpp"

namespace sandhost::detail {
namespace {

// Converts a middleware's settings, which have no schema. A quoted scalar stays a string, and any
// other becomes a number or a boolean if it looks like one.
nlohmann::json as_written(const Node& node) {
  using nlohmann::json;
  if (node.is_null()) return nullptr;
  if (node.kind == Node::Shape::scalar) {
    if (node.is_quoted) return node.text;
    if (node.text == "True" || node.text == "TRUE") return true;
    if (node.text == "False" || node.text == "FALSE") return false;
    json read = json::parse(node.text, nullptr, false);
    return read.is_number() || read.is_boolean() ? read : json(node.text);
  }
  json all = node.kind == Node::Shape::list ? json::array() : json::object();
  for (const Node& child : node.children)
    (all.is_array() ? all[all.size()] : all[child.key]) = as_written(child);
  return all;
}

void encode_allowed_paths(nlohmann::json& endpoint) {
  const auto encode = [](nlohmann::json& owner) {
    if (owner.contains("path"))
      owner["path"] = encode_path_pattern(owner["path"].get<std::string>());
  };
  encode(endpoint);
  if (!endpoint.contains("rules")) return;
  for (nlohmann::json& rule : endpoint["rules"]) encode(rule["allow"]);
}

}  // namespace

std::string native_policy(const Node& document, const std::string& checked) {
  using nlohmann::json;
  json policy = json::parse(checked);
  // By default a gateway only audits an endpoint's rules, whereas sandhost enforces them.
  if (policy.contains("network_policies")) {
    for (json& entry : policy["network_policies"]) {
      if (!entry.contains("endpoints")) continue;
      for (json& endpoint : entry["endpoints"]) {
        if (endpoint.value("protocol", "tcp") != "tcp") endpoint.emplace("enforcement", "enforce");
        encode_allowed_paths(endpoint);
      }
    }
  }
  for (const Node& entry : document["network_middlewares"].children) {
    if (!entry["config"].is_null())
      policy["network_middlewares"][entry.key]["config"] = as_written(entry["config"]);
  }
  return policy.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace sandhost::detail

#include "openshell/policy_message.hpp"

#include <string>
#include <utility>

#include "openshell/codec.hpp"

namespace sandhost::bundled::openshell {
namespace {

// Removes `key` from `object`, and returns its value, or null if it was absent.
Json take(Json& object, const char* key) {
  if (!object.contains(key)) return {};
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

void convert_rule(Json& rule) {
  if (const Json tool = take(rule, "tool"); !tool.is_null()) rule["params"].emplace("name", tool);
  for (const char* key : {"query", "params"}) {
    const Json written = take(rule, key);
    for (const auto& [name, each] : written.items())
      rule[key][name] = each.is_object() ? each : Json{{"glob", each}};
  }
}

void convert_endpoint(Json& endpoint) {
  // The values `terminate` and `passthrough` do nothing on 0.0, and 0.1 refuses them.
  if (text_at(endpoint, "tls") != "skip") endpoint.erase("tls");
  if (at(endpoint, "ports").empty()) endpoint["ports"] = Json::array({endpoint["port"]});
  endpoint["port"] = endpoint["ports"][0];
  Json limit = at(take(endpoint, "json_rpc"), "max_body_bytes");
  if (endpoint.contains("mcp")) limit = take(endpoint["mcp"], "max_body_bytes");
  if (!limit.is_null()) endpoint["json_rpc_max_body_bytes"] = limit;
  for (Json& rule : endpoint["rules"]) convert_rule(rule["allow"]);
  for (Json& rule : endpoint["deny_rules"]) convert_rule(rule);
}

}  // namespace

Json policy_message(Json file) {
  // A policy is always sent. Otherwise the image's own policy would apply, and might open the
  // network.
  Json policy = file.is_object() ? std::move(file) : Json{{"version", 1}};
  policy["filesystem"] = take(policy, "filesystem_policy");
  if (policy["filesystem"].is_null())
    policy["filesystem"] = {
        {"include_workdir", true}, {"read_only", {"/"}}, {"read_write", {"/tmp", "/dev"}}};
  for (const auto& [key, entry] : policy["network_policies"].items()) {
    entry.emplace("name", key);
    // Gateways ignore `harness`, and the message tables leave it out.
    for (Json& binary : entry["binaries"]) binary.erase("harness");
    for (Json& endpoint : entry["endpoints"]) convert_endpoint(endpoint);
  }
  for (const auto& [key, entry] : policy["network_middlewares"].items()) {
    entry.emplace("name", key);
    entry["config"] = as_struct(entry["config"]);
  }
  return policy;
}

}  // namespace sandhost::bundled::openshell

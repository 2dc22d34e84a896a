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

// The gateway takes a flat map of matchers, so nested names are joined with dots.
void add_matcher(const std::string& name, const Json& written, Json& matchers) {
  if (!written.is_object() || at(written, "any").is_array() ||
      (at(written, "glob").is_string() && written.size() == 1)) {
    matchers[name] = written.is_object() ? written : Json{{"glob", written}};
    return;
  }
  for (const auto& [key, inner] : written.items())
    add_matcher(std::string(name).append(".").append(key), inner, matchers);
}

void convert_rule(Json& rule) {
  if (const Json tool = take(rule, "tool"); !tool.is_null()) rule["params"].emplace("name", tool);
  for (const char* key : {"query", "params"}) {
    const Json written = take(rule, key);
    for (const auto& [name, each] : written.items()) add_matcher(name, each, rule[key]);
  }
}

void convert_endpoint(Json& endpoint) {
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

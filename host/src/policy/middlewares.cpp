#include "policy/middlewares.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>

#include "base/error_text.hpp"
#include "policy/overlap.hpp"
#include "posix/strings.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxMiddlewares = 10;
constexpr size_t kMaxHostPatterns = 32;

void check_host_pattern(const Node& node) {
  const std::string& host = node.text;
  if (("." + host + ".").find("..") != std::string::npos ||
      host.find_first_of(" \t\r\n{}") != std::string::npos)
    node.reject(quote(host) + " is not a host pattern; write it as in *.example.com");
  for (const std::string& label : split(host, '.')) {
    try {
      if (Glob(label, '/').pitfalls().has_partial_globstar)
        node.reject("`**` can only be a whole label");
    } catch (const std::invalid_argument& fault) {
      node.reject(quote(host) + " is not a pattern: " + fault.what());
    }
  }
}

// Returns whether `selector` may select some host that matches `host`. An exclusion counts only
// where it is plain that it covers all that the two have in common.
bool may_select(const Node& selector, const std::string& host) {
  const auto is_literal = [](const std::string& text) {
    return text.find_first_of("*?[") == std::string::npos;
  };
  return std::ranges::any_of(selector["include"].children, [&](const Node& each) {
    const std::string included = lower_case(each.text);
    const auto covers = [&](const Node& exclusion) {
      const std::string excluded = lower_case(exclusion.text);
      if (is_literal(host)) return hosts_overlap(excluded, host);
      if (is_literal(included)) return hosts_overlap(excluded, included);
      return excluded == "**" || excluded == included || excluded == host;
    };
    return hosts_overlap(included, host) &&
           std::ranges::none_of(selector["exclude"].children, covers);
  });
}

void check_selector(const Node& entry, const std::vector<Endpoint>& endpoints) {
  const Node& selector = entry["endpoints"];
  if (selector["include"].children.empty())
    entry.reject("this needs the hosts that it applies to, as in `endpoints: {include: ['**']}`");
  if (selector["include"].children.size() + selector["exclude"].children.size() > kMaxHostPatterns)
    selector.reject("this may have at most 32 patterns");
  for (const Node& list : selector.children)
    std::ranges::for_each(list.children, check_host_pattern);
  if (entry["on_error"].text == "fail_open") return;
  for (const Endpoint& each : endpoints) {
    if (each.skips_tls && each.host && may_select(selector, each.host->pattern())) {
      selector.reject("this covers " + each.name +
                      ", whose `tls: skip` hides its requests; add that host to `exclude`");
    }
  }
}

}  // namespace

void check_middlewares(const Node& section, const std::vector<Endpoint>& endpoints) {
  if (section.children.size() > kMaxMiddlewares) section.reject("this may have at most 10 entries");
  std::map<std::string, std::string> paths_by_order;
  for (const Node& entry : section.children) {
    if (entry.key.empty() || entry["middleware"].text.empty())
      entry.reject("an entry's key and its `middleware` cannot be empty");
    const auto [other, is_new] =
        paths_by_order.emplace(entry["order"].is_null() ? "0" : entry["order"].text, entry.path);
    if (!is_new) entry.reject("this has the `order` of " + other->second + "; give it its own");
    check_selector(entry, endpoints);
  }
}

}  // namespace sandhost::detail

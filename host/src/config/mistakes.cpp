#include "config/mistakes.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "config/candidates.hpp"
#include "policy/comparison.hpp"

namespace sandhost::detail {
namespace {

// Returns whether every request that matches `later` matches `earlier` too.
bool hides(const Route& earlier, const Route& later) {
  return (earlier.language.empty() || earlier.language == later.language) &&
         std::ranges::includes(later.labels, earlier.labels);
}

void find_hidden_routes(const Node& written, const std::vector<Route>& routes, Faults& faults) {
  for (size_t later = 0; later < routes.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const Node& hider = written.children[earlier];
      if (hider.has_discarded() || !hides(routes[earlier], routes[later])) continue;
      faults.add(written.children[later],
                 fmt::format("this route is hidden by {} on line {}, which matches all that it "
                             "does; put this one first, or take it out",
                             hider.path, hider.line));
      break;
    }
  }
}

void find_trapped_credentials(const Node& root, const Config& config, Faults& faults) {
  if (!config.has_every_policy) return;
  for (const Node& node : root["credentials"].children) {
    const auto uses_it = [&](const auto& entry) {
      const BackendConfig& backend = entry.second;
      const auto found = std::ranges::find(backend.credentials, node.key, &Credential::name);
      return config.mentions(backend.name) && found != backend.credentials.end() &&
             (found->scopes.empty() || lets_out(backend.policy.get(), *found));
    };
    if (std::ranges::any_of(config.backends, uses_it)) continue;
    faults.add(node,
               "no policy lets this credential out; allow the host and port of one of its "
               "`endpoints` in a policy, without `tls: skip` or `protocol: tcp`");
  }
}

void find_shadowed_credentials(const Node& env, const Node& credentials, Faults& faults) {
  for (const Node& variable : env.children) {
    if (credentials[variable.key].is_null()) continue;
    faults.add(variable, "this would hide the credential of the same name; take it out");
  }
}

void find_useless_fallbacks(const Node& written, const Config& config, Faults& faults) {
  const auto is_known = [&](const Node& name) { return config.backends.contains(name.text); };
  const std::vector<Node>& names = written["fallback"].children;
  if (!config.has_every_policy || !std::ranges::all_of(names, is_known)) return;
  const auto candidates = find_candidates(config, config.backend(written.key), "", nullptr);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& why = candidates.at(i + 1).why_skipped;
    if (why.empty()) continue;
    faults.add(names[i], "this fallback is never tried, because " + why +
                             "; name one that has no policy of its own, or the same one");
  }
}

void find_small_budget(const Node& written, const BackendConfig& backend, Faults& faults) {
  const auto& memory = backend.limits.memory;
  if (!backend.memory_budget || !memory || *memory <= *backend.memory_budget) return;
  faults.add(written["memory_budget"],
             "this is less than limits.memory, so no sandbox fits; raise this, or lower that");
}

void require_access_to(const Node& node, const std::string& path, int mode, Faults& faults) {
  if (node.is_null() || ::access(path.c_str(), mode) == 0) return;
  const std::string why = std::generic_category().message(errno);
  faults.add(node, fmt::format("cannot use {}: {}", path, why));
}

void find_missing_files(const Node& root, Faults& faults) {
  for (const Node& credential : root["credentials"].children)
    require_access_to(credential["file"], credential["file"].text, R_OK, faults);
  require_access_to(root["egress"]["ca_file"], root["egress"]["ca_file"].text, R_OK, faults);
  const Node& log = root["audit_log"];
  require_access_to(log, std::filesystem::path(log.text).parent_path(), F_OK, faults);
}

// A backend with a policy of its own is closed to every client that does not list it.
void find_shut_out_clients(const Node& root, const Config& config, Faults& faults) {
  const Node& clients = root["server"]["clients"];
  if (clients.is_null() || clients.has_discarded()) return;
  const auto is_closed = [&](const std::string& name) {
    const auto lists_it = [&](const Node& client) {
      return std::ranges::count(client["backends"].children, name, &Node::text) > 0;
    };
    return config.backends.contains(name) && config.backend(name).has_own_policy &&
           std::ranges::none_of(clients.children, lists_it);
  };
  for (const Node& route : root["routes"].children) {
    if (!is_closed(route["backend"].text)) continue;
    faults.add(route["backend"],
               "this backend has a policy of its own, and no client lists it; add it to the "
               "`backends` of one of server.clients");
  }
  const Client unlisted;
  const auto is_open = [&](const std::string& name) { return config.allows(&unlisted, name); };
  if (std::ranges::any_of(keys_of(config.backends), is_open)) return;
  for (const Node& client : clients.children) {
    if (!client["backends"].is_null() || client["admin"].text == "true") continue;
    faults.add(client,
               "this client may use no backend, because each has a policy of its own; list its "
               "`backends`");
  }
}

}  // namespace

void find_mistakes(const Node& root, const Config& config, Faults& faults) {
  find_hidden_routes(root["routes"], config.routes, faults);
  find_trapped_credentials(root, config, faults);
  find_shadowed_credentials(root["env"], root["credentials"], faults);
  for (const Node& backend : root["backends"].children) {
    if (!config.backends.contains(backend.key) || backend.key.empty()) continue;
    find_shadowed_credentials(backend["env"], root["credentials"], faults);
    find_useless_fallbacks(backend, config, faults);
    find_small_budget(backend, config.backend(backend.key), faults);
  }
  find_missing_files(root, faults);
  find_shut_out_clients(root, config, faults);
}

}  // namespace sandhost::detail

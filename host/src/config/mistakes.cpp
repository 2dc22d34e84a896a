#include "config/mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "config/candidates.hpp"
#include "config/variables.hpp"
#include "policy/comparison.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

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

void find_shadowed_credentials(const Node& root, const BackendConfig& backend, Faults& faults) {
  for (const Credential& credential : backend.credentials) {
    if (!backend.env.contains(credential.name)) continue;
    const Node& own = root["backends"][backend.name]["env"][credential.name];
    faults.add(own.is_null() ? root["env"][credential.name] : own,
               "this would hide the credential of the same name; take it out");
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

// Reports a path that leads to something other than `wanted`, or to nothing if `must_exist`.
void check_path(const Node& node, fs::file_type wanted, bool must_exist, Faults& faults) {
  if (node.is_null()) return;
  std::error_code error;
  const fs::file_status status = fs::status(node.text, error);
  if (!fs::exists(status)) {
    if (must_exist) faults.add(node, fmt::format("cannot use {}: {}", node.text, error.message()));
  } else if (fs::is_directory(status) != (wanted == fs::file_type::directory)) {
    faults.add(node, fs::is_directory(status) ? "this is a folder; name a file"
                                              : "this is a file; name a folder");
  }
}

void find_bad_paths(const Node& root, Faults& faults) {
  using enum fs::file_type;
  for (const Node& credential : root["credentials"].children)
    check_path(credential["file"], regular, true, faults);
  check_path(root["egress"]["ca_file"], regular, true, faults);
  check_path(root["sessions"]["store"], directory, false, faults);
  // The host makes the log, but not its folder.
  const Node& log = root["audit_log"];
  std::error_code ignored;
  check_path(log, regular, !fs::is_directory(fs::path(log.text).parent_path(), ignored), faults);
}

void find_shell_variables(const Node& node, Faults& faults) {
  const std::string& text = node.written;
  if (node.format == "path" && text.starts_with('$') && is_variable_name(text.substr(1, 1))) {
    faults.add(
        node,
        "a variable needs braces, as in ${HOME}; for a name that begins with $, put ./ before it");
  }
  for (const Node& child : node.children) find_shell_variables(child, faults);
}

// A backend with a policy of its own is closed to every client that does not list it.
void find_shut_out_clients(const Node& root, const Config& config, Faults& faults) {
  const Node& clients = root["server"]["clients"];
  if (root["server"].is_null() || clients.has_discarded()) return;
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
  if (clients.children.empty()) {
    faults.add(root["server"],
               "each backend has a policy of its own, so no caller may use any; list some in the "
               "`backends` of a client, such as server.clients.owner");
  }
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
  for (const auto& [name, backend] : config.backends) {
    if (config.mentions(name)) find_shadowed_credentials(root, backend, faults);
  }
  for (const Node& backend : root["backends"].children) {
    if (!config.backends.contains(backend.key) || backend.key.empty()) continue;
    find_useless_fallbacks(backend, config, faults);
    find_small_budget(backend, config.backend(backend.key), faults);
  }
  find_bad_paths(root, faults);
  find_shell_variables(root, faults);
  find_shut_out_clients(root, config, faults);
}

}  // namespace sandhost::detail

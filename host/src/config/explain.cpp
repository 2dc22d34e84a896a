#include "config/explain.hpp"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "config/candidates.hpp"
#include "config/limits.hpp"
#include "config/show.hpp"

namespace sandhost::detail {
namespace {

// A server on a Unix socket has this client even if the config does not list it.
constexpr std::string_view kOwnerClient = "owner";

std::optional<Client> find_client(const Node& clients, const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (!clients[name].source && name != kOwnerClient) {
    Strings names;
    for (const Node& each : clients.children) names.push_back(each.key);
    throw Error(ErrorCode::bad_request, "there is no client " + quote(name) + " in server.clients" +
                                            (names.empty() ? "" : "; " + suggest(name, names)));
  }
  Client client{.name = name};
  for (const Node& each : clients[name]["backends"].children) client.backends.push_back(each.text);
  return client;
}

std::string describe_origin(const Node& node) {
  if (!node.source) return "default";
  const std::string written = node.has_variables ? ", written " + shown_value(node) : "";
  return node.path + " at " + node.origin() + written;
}

// Returns what `route` asks of a request that `labels` and `language` do not give.
Strings unmet_conditions(const Route& route, const std::string& language,
                         const Dictionary& labels) {
  Strings unmet;
  if (!route.language.empty() && route.language != language)
    unmet.push_back("the language " + route.language);
  for (const auto& [name, value] : route.labels) {
    if (!labels.contains(name) || labels.at(name) != value)
      unmet.push_back(fmt::format("the label {}={}", name, value));
  }
  return unmet;
}

class Explainer {
 public:
  Explainer(const Node& root, const Config& config, const ConfigQuestion& question)
      : root_(root),
        config_(config),
        question_(question),
        language_(config.language(question.language)),
        client_(find_client(root["server"]["clients"], question.client)) {}

  ConfigExplanation explain() {
    const Client* client = client_ ? &*client_ : nullptr;
    const std::string why_backend = explain_route();
    try {
      const BackendConfig& first = config_.route("", language_, question_.labels, client);
      const auto candidates = find_candidates(config_, first, question_.image, client);
      add("backend", first.name, why_backend);
      explain_backend(candidates.front(), first, "");
      if (candidates.size() == 1) add("fallback", "none", "the backend lists none");
      for (size_t i = 1; i < candidates.size(); ++i) {
        const Candidate& each = candidates[i];
        const bool is_skipped = !each.why_skipped.empty();
        add("fallback", each.backend->name,
            is_skipped ? "skipped, because " + each.why_skipped
                       : describe_origin(written(first)["fallback"].children[i - 1]));
        if (!is_skipped) explain_backend(each, first, "  ");
      }
    } catch (const Error& error) {
      explanation_.refusal = error.what();
    }
    return std::move(explanation_);
  }

 private:
  void add(std::string key, std::string value, std::string reason) {
    explanation_.settings.push_back({std::move(key), std::move(value), std::move(reason)});
  }

  const Node& written(const BackendConfig& backend) const {
    return root_["backends"][backend.name];
  }

  // Returns the node that sets `path` for `backend`: its own, or else the top level's.
  const Node& setting(const BackendConfig& backend, const std::string& path) const {
    const Node* own = &written(backend);
    const Node* inherited = &root_;
    for (const std::string& key : split(path, '.')) {
      own = &(*own)[key];
      inherited = &(*inherited)[key];
    }
    return own->is_null() ? *inherited : *own;
  }

  // Goes through the routes as far as the first that matches, and returns why the backend is
  // chosen.
  std::string explain_route() {
    for (size_t i = 0; i < config_.routes.size(); ++i) {
      const Node& node = root_["routes"].children[i];
      const Strings unmet = unmet_conditions(config_.routes[i], language_, question_.labels);
      if (unmet.empty()) {
        add("route", node.path, "the first that matches, at " + node.origin());
        return describe_origin(node["backend"]);
      }
      add("passed over", node.path, "it needs " + join(unmet, " and ") + ", at " + node.origin());
    }
    if (config_.is_backend_forced) {
      add("route", "none", "routes do not apply when a backend is named");
      return "it was named";
    }
    add("route", "none", config_.routes.empty() ? "the config has none" : "none matches");
    if (client_ && !config_.allows(&*client_, config_.default_backend)) {
      return "the first of the client's `backends`, which leave out the default one";
    }
    const Node& chosen = root_["default_backend"];
    return chosen.is_null() ? "the default backend" : describe_origin(chosen);
  }

  // For a fallback, this leaves out the limits that are the same as on the first backend.
  void explain_backend(const Candidate& candidate, const BackendConfig& first,
                       const std::string& indent) {
    const BackendConfig& backend = *candidate.backend;
    const auto add_key = [&](const std::string& key, const std::string& value) {
      add(indent + key, value, describe_origin(setting(backend, key)));
    };
    add_key("plugin", backend.plugin);
    if (!candidate.image.empty()) add(indent + "image", candidate.image, "the backend lists it");
    explain_policy(candidate, indent);

    const bool is_first = &backend == &first;
    const ResolvedLimits bound = ResolvedLimits::resolve(first, {});
    const ResolvedLimits limits = ResolvedLimits::resolve(backend, {}).stricter_of(bound);
    if (is_first || limits.timeout != bound.timeout)
      add_key("timeout", describe_duration(limits.timeout));
    const Dictionary first_limits = bound.described();
    for (const auto& [name, value] : limits.described()) {
      if (is_first || !first_limits.contains(name) || first_limits.at(name) != value)
        add_key("limits." + name, value);
    }
    add_key("retry.attempts", std::to_string(backend.retry.attempts));
    add_key("retry.backoff", describe_duration(backend.retry.backoff));
    add_key("retry.max_backoff", describe_duration(backend.retry.max_backoff));
    add_key("start_timeout", describe_duration(backend.start_timeout));
  }

  void explain_policy(const Candidate& candidate, const std::string& indent) {
    const BackendConfig& owner = *candidate.policy_from;
    const Node& node = setting(owner, "policy");
    std::string reason =
        node.is_null() ? "none is set, so there is no network" : describe_origin(node);
    if (&owner != candidate.backend) reason = "kept from " + owner.name + "; " + reason;
    const std::string& file = node.has_variables ? node.text : node.written;
    add(indent + "policy", node.is_null() ? "none" : file, reason);
    if (!owner.policy || !owner.policy->has_network()) return;
    for (const Credential& credential : owner.credentials) {
      add(indent + "credential", credential.name,
          describe_origin(root_["credentials"][credential.name]));
    }
  }

  const Node& root_;
  const Config& config_;
  const ConfigQuestion& question_;
  const std::string language_;
  const std::optional<Client> client_;
  ConfigExplanation explanation_;
};

}  // namespace

ConfigExplanation explain_request(const Node& root, const Config& config,
                                  const ConfigQuestion& question) {
  return Explainer(root, config, question).explain();
}

}  // namespace sandhost::detail

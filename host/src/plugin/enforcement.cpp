#include "plugin/enforcement.hpp"

#include <sandhost/plugin.h>

#include <fmt/core.h>

#include <algorithm>

#include "node_proxy.hpp"
#include "proxy/proxy.hpp"

namespace sandhost::detail {
namespace {

// pip and npm would retry for a long time, and then blame the package or the name server. Both
// print the address that they could not reach, so this one says what is missing.
Dictionary offline_environment() {
  const std::string nowhere =
      "https://no-network.invalid/this-sandbox-needs-a-network-policy-to-download-packages/";
  return {{"PIP_EXTRA_INDEX_URL", nowhere},
          // pip prints the address only when it retries, and its first retry has no delay.
          {"PIP_RETRIES", "1"},
          {"NPM_CONFIG_REGISTRY", nowhere},
          {"NPM_CONFIG_FETCH_RETRIES", "0"},
          {"NPM_CONFIG_AUDIT", "false"}};
}

}  // namespace

Enforcement Enforcement::plan(const BackendConfig& backend, const BackendReport& report) {
  const auto has = [&](const char* ability) {
    return std::ranges::count(report.abilities, ability) > 0;
  };
  Enforcement planned{.env = backend.env};
  if (has(SANDHOST_ABILITY_NATIVE_POLICY) && !backend.credentials.empty()) {
    planned.refusal =
        "it holds credentials itself, so it cannot use `credentials`; give them to its engine";
  }
  const bool is_offline = !backend.policy || !backend.policy->has_network();
  // pip inverts this value. A build then uses the installed setuptools, and downloads none.
  if (is_offline) planned.env.emplace("PIP_NO_BUILD_ISOLATION", "0");
  if (has(SANDHOST_ABILITY_NATIVE_POLICY)) return planned;
  if (is_offline) planned.env.merge(offline_environment());
  if (!backend.policy) return planned;

  const Policy& policy = *backend.policy;
  planned.confines = true;
  planned.uses_proxy = policy.has_network();
  planned.allows_templates = !policy.confinement.restricts_files;
  if (!policy.unenforceable.empty()) {
    planned.refusal = "it cannot enforce the policy's " + join(policy.unenforceable, ", ") +
                      "; take that out, or use a backend that enforces policies itself";
  }
  for (const char* ability :
       {SANDHOST_ABILITY_LIVE_INPUT, SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_OWN_ROOT}) {
    if (!planned.uses_proxy || has(ability)) continue;
    planned.refusal = fmt::format(
        "it lacks `{}`, so it has no proxy for the policy's network_policies; use another mode or "
        "backend",
        ability);
  }
  if (planned.uses_proxy) planned.env.merge(Proxy::environment(backend));
  return planned;
}

std::string Enforcement::confinement(const Policy& policy, const std::string& authority) {
  protocol::Confinement made = policy.confinement;
  if (!policy.has_network()) return protocol::encode(made);
  made.ca_certificate = authority;
  made.node_script = kNodeProxy;
  made.needs_system_roots = std::ranges::any_of(policy.endpoints, &Endpoint::is_opaque);
  return protocol::encode(made);
}

}  // namespace sandhost::detail

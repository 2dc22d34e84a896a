#include "config/security.hpp"

#include <filesystem>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

#include "base/error_text.hpp"
#include "config/variables.hpp"
#include "policy/comparison.hpp"

namespace sandhost::detail {
namespace {

Credential read_credential(const Node& node, Faults& faults) {
  Credential credential{node.key, node["env"].text, node["file"].text};
  if (!is_variable_name(node.key)) {
    faults.add(
        node,
        "its name is the variable that the code sees, so it can have only letters, digits and _");
  }
  if (credential.variable.empty() == credential.file.empty())
    faults.add(node, "this needs either an `env` or a `file` that holds the secret");
  if (node["endpoints"].children.empty())
    faults.add(node, "this needs `endpoints`, such as [api.example.com]");
  for (const Node& each : node["endpoints"].children) {
    try {
      credential.scopes.push_back(Credential::Scope::parse(each.text));
    } catch (const std::invalid_argument& fault) {
      faults.add(each, quote(each.text) + " is not HOST[:PORT][/PATH]: " + fault.what());
    }
  }
  return credential;
}

// Loads each file once, so that backends with the same policy share it.
class PolicyFiles {
 public:
  explicit PolicyFiles(Faults& faults) : faults_(faults) {}

  // Returns null if `node` names no policy, or a bad one.
  std::shared_ptr<const Policy> load(const Node& node) {
    if (node.is_discarded) is_whole_ = false;
    if (node.is_null()) return nullptr;
    auto [entry, is_new] = loaded_.try_emplace(node.text);
    auto& policy = entry->second;
    const auto read = [&] { policy = std::make_shared<Policy>(Policy::load(read_named(node))); };
    if (is_new && !faults_.attempt(read)) is_whole_ = false;
    return policy;
  }

  // Returns whether every policy could be loaded.
  bool is_whole() const { return is_whole_; }

 private:
  static Node read_named(const Node& node) {
    if (std::error_code error; !std::filesystem::exists(std::filesystem::status(node.text, error)))
      node.reject("cannot read " + node.text + ": " + error.message());
    return load_document(node.text);
  }

  Faults& faults_;
  std::map<std::string, std::shared_ptr<const Policy>> loaded_;
  bool is_whole_ = true;
};

void read_policies(const Node& root, Config& config, Faults& faults) {
  PolicyFiles files(faults);
  const std::shared_ptr<const Policy> shared = files.load(root["policy"]);
  bool has_several_policies = false;
  for (auto& [name, backend] : config.backends) {
    const Node& own = root["backends"][name]["policy"];
    backend.has_own_policy = own.source != nullptr;
    backend.policy = backend.has_own_policy ? files.load(own) : shared;
    has_several_policies |= backend.has_own_policy;
  }
  for (const Node& node : root["credentials"].children) {
    const Credential credential = read_credential(node, faults);
    for (auto& [name, backend] : config.backends) {
      // One tenant's missing secret must not stop another tenant's backend.
      if (!has_several_policies || credential.scopes.empty() ||
          lets_out(backend.policy.get(), credential))
        backend.credentials.push_back(credential);
    }
  }
  config.has_every_policy = files.is_whole();
}

// Reads the upstream proxy's URL. No error quotes the URL, because it may hold a password.
void read_upstream_proxy(const Node& node, Config& config) {
  std::string url = node.text;
  if (!url.starts_with("http://")) node.reject("this must begin with http://");
  try {
    if (const size_t at = url.rfind('@'); at != std::string::npos) {
      const size_t start = url.find("//") + 2;
      config.egress.proxy_login = percent_decoded(url.substr(start, at - start));
      url.erase(start, at + 1 - start);
    }
    config.egress.proxy = Url::parse(url).destination;
  } catch (const BadTarget& fault) {
    node.reject(fault.what());
  }
}

}  // namespace

void read_security(const Node& root, Config& config, Faults& faults) {
  read_policies(root, config, faults);
  const Node& egress = root["egress"];
  config.egress.ca_file = egress["ca_file"].text;
  if (!egress["proxy"].is_null())
    faults.attempt([&] { read_upstream_proxy(egress["proxy"], config); });
  for (const Node& each : egress["no_proxy"].children) {
    try {
      config.egress.no_proxy.emplace_back(
          lower_case(each.text.starts_with('.') ? "**" + each.text : each.text), '.');
    } catch (const std::invalid_argument& fault) {
      faults.add(each, fault.what());
    }
  }
  config.audit_log = root["audit_log"].text;
}

}  // namespace sandhost::detail

#include "config/security.hpp"

#include <stdexcept>
#include <string>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

Credential read_credential(const Node& node) {
  Credential credential{node.key, node["env"].text, node["file"].text};
  if (node.key.empty() ||
      node.key.find_first_not_of(
          "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    node.reject(
        "its name is the variable that the code sees, so it can have only letters, digits and _");
  }
  if (credential.variable.empty() == credential.file.empty())
    node.reject("this needs either an `env` or a `file` that holds the secret");
  if (node["endpoints"].children.empty())
    node.reject("this needs `endpoints`, such as [api.example.com]");
  for (const Node& each : node["endpoints"].children) {
    try {
      credential.scopes.push_back(Credential::Scope::parse(each.text));
    } catch (const std::invalid_argument& fault) {
      each.reject(quote(each.text) + " is not HOST[:PORT][/PATH]: " + fault.what());
    }
  }
  return credential;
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

void read_security(const Node& root, Config& config) {
  for (auto& [name, backend] : config.backends) {
    if (!root["policy"].is_null())
      backend.policy = std::make_shared<Policy>(Policy::load(load_document(root["policy"].text)));
    for (const Node& node : root["credentials"].children)
      backend.credentials.push_back(read_credential(node));
  }
  const Node& egress = root["egress"];
  config.egress.ca_file = egress["ca_file"].text;
  if (!egress["proxy"].is_null()) read_upstream_proxy(egress["proxy"], config);
  for (const Node& each : egress["no_proxy"].children) {
    try {
      config.egress.no_proxy.emplace_back(
          lower_case(each.text.starts_with('.') ? "**" + each.text : each.text), '.');
    } catch (const std::invalid_argument& fault) {
      each.reject(fault.what());
    }
  }
  config.audit_log = root["audit_log"].text;
}

}  // namespace sandhost::detail

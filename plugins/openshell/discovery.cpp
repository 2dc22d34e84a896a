#include "openshell/discovery.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "openshell/token.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::openshell {
namespace {

Strings config_roots() {
  const std::string config = get_env("XDG_CONFIG_HOME");
  const std::string system = get_env("OPENSHELL_SYSTEM_GATEWAY_DIR");
  return {(config.empty() ? get_env("HOME") + "/.config" : config) + "/openshell",
          system.empty() ? "/etc/openshell" : system};
}

// What `openshell gateway add` recorded about a gateway.
struct GatewayRegistration {
  // The gateway's credentials are here, in the user's folder even for a system-wide registration.
  std::string folder;
  std::string url;
  std::string auth_mode;
  std::string scopes;
};

std::optional<GatewayRegistration> registered_as(const std::string& name) {
  if (name.empty() || contains(name, "/") || name.starts_with('.')) return std::nullopt;
  const std::string place = "/gateways/" + name;
  for (const std::string& root : config_roots()) {
    const Json metadata = parse_json(read_file(root + place + "/metadata.json"));
    if (metadata.is_object())
      return GatewayRegistration{config_roots()[0] + place, text_at(metadata, "gateway_endpoint"),
                                 text_at(metadata, "auth_mode"), text_at(metadata, "oidc_scopes")};
  }
  return std::nullopt;
}

// Finds the registration whose address is `url`, so that a gateway's credentials are sent only to
// that gateway. `preferred` is tried first.
GatewayRegistration registered_at(const std::string& url, const std::string& preferred) {
  const auto bare = [](const std::string& text) {
    return text.substr(0, text.find_last_not_of('/') + 1);
  };
  Strings names{preferred};
  for (const std::string& root : config_roots()) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(root + "/gateways", absent))
      names.push_back(entry.path().filename());
  }
  std::sort(names.begin() + 1, names.end());
  for (const std::string& name : names) {
    if (const auto found = registered_as(name); found && bare(found->url) == bare(url))
      return *found;
  }
  return {.url = url};
}

std::string active_name() {
  for (const std::string& root : config_roots()) {
    if (std::string name = trimmed(read_file(root + "/active_gateway")); !name.empty()) return name;
  }
  return {};
}

GatewayRegistration choose(const Json& options) {
  // The options take precedence over the environment.
  const bool is_configured = options.contains("endpoint") || options.contains("gateway");
  const std::string url =
      is_configured ? text_at(options, "endpoint") : get_env("OPENSHELL_GATEWAY_ENDPOINT");
  const std::string named =
      is_configured ? text_at(options, "gateway") : get_env("OPENSHELL_GATEWAY");
  const std::string name = named.empty() ? active_name() : named;
  if (!url.empty() && named.empty()) return registered_at(url, name);
  std::optional<GatewayRegistration> found = registered_as(name);
  if (!found) {
    throw Error(SANDHOST_MISCONFIGURED,
                (name.empty() ? "there is no active OpenShell gateway"
                              : "there is no OpenShell gateway '" + name + "'") +
                    " in " + config_roots()[0] +
                    "; run `openshell gateway add`, or set the option `endpoint`");
  }
  if (!url.empty()) found->url = url;
  return *found;
}

TlsClient tls_from(const std::string& folder, bool is_required) {
  const auto read = [&](const char* name) {
    return folder.empty() ? "" : read_file(folder + name);
  };
  const tls::ClientOptions tls{
      .ca_pem = read("/ca.crt"), .certificate_pem = read("/tls.crt"), .key_pem = read("/tls.key")};
  if (is_required && tls.ca_pem.empty() && tls.certificate_pem.empty()) {
    throw Error(SANDHOST_MISCONFIGURED, "cannot read ca.crt, or tls.crt and tls.key, in " + folder);
  }
  return TlsClient(tls);
}

}  // namespace

GatewayConfig find_gateway(const Json& options) {
  const GatewayRegistration gateway = choose(options);
  const std::string workspace = options.value("workspace", get_env("OPENSHELL_WORKSPACE"));
  GatewayConfig found{.route = {HttpAddress::parse(gateway.url)},
                      .token_file = text_at(options, "token_file"),
                      .scopes = gateway.scopes,
                      .workspace = workspace.empty() ? "default" : workspace};
  const std::string& scheme = found.route.address.scheme;
  if (scheme == "https") {
    found.route.tls =
        tls_from(options.value("tls", gateway.folder.empty() ? "" : gateway.folder + "/mtls"),
                 options.contains("tls") || gateway.auth_mode == "mtls");
  } else if (options.contains("tls") || (scheme != "http" && scheme != "unix")) {
    throw Error(SANDHOST_MISCONFIGURED,
                "the gateway's address, " + gateway.url + ", must begin with https://" +
                    (options.contains("tls") ? " to use `tls`" : ", http:// or unix://"));
  }
  if (found.token_file.empty() && gateway.auth_mode == "oidc")
    found.login_file = gateway.folder + "/oidc_token.json";
  if (gateway.auth_mode == "cloudflare_jwt") {
    throw Error(SANDHOST_MISCONFIGURED,
                "a gateway behind Cloudflare Access (auth_mode cloudflare_jwt) is not supported; "
                "reach it by mTLS or OIDC");
  }
  if (!found.token_file.empty() || !found.login_file.empty()) require_private(found.route.address);
  return found;
}

}  // namespace sandhost::bundled::openshell

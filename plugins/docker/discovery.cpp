#include "docker/discovery.hpp"

#include <unistd.h>
#include <sandhost/plugin.hpp>

#include <optional>

#include "posix/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::docker {
namespace {

using plugin::Error;
using tls::ClientOptions;

ClientOptions read_tls_folder(const std::string& folder, bool verify) {
  return {.ca_pem = read_file(folder + "/ca.pem"),
          .certificate_pem = read_file(folder + "/cert.pem"),
          .key_pem = read_file(folder + "/key.pem"),
          .verify = verify};
}

HttpRoute route_to_host(std::string host, std::optional<ClientOptions> tls) {
  if (!contains(host, "://")) host.insert(0, host.starts_with('/') ? "unix://" : "tcp://");
  if (host.starts_with("unix://")) return {HttpAddress::parse(host)};
  if (host.starts_with("https://") && !tls) tls.emplace();
  if (!host.starts_with("tcp://") && !host.starts_with("http://") &&
      !host.starts_with("https://")) {
    throw Error(
        SANDHOST_MISCONFIGURED,
        "an engine at " + host.substr(0, host.find("://")) +
            ":// is not supported; use unix:// or tcp://, or forward its socket, as with `ssh -L`");
  }
  if (!tls) return {HttpAddress::parse(host, 2375)};
  return {HttpAddress::parse(host, 2376), TlsClient(*tls)};
}

HttpRoute route_of_context(const std::string& name) {
  const std::string store = cli_config_folder() + "/contexts/";
  const Json endpoint =
      at(read_cli_file(store + "meta/" + text::digest(name) + "/meta.json"), "Endpoints/docker");
  if (endpoint.is_null()) {
    throw Error(SANDHOST_MISCONFIGURED,
                "there is no Docker context '" + name + "'; see `docker context ls`");
  }
  const ClientOptions tls = read_tls_folder(store + "tls/" + text::digest(name) + "/docker",
                                            at(endpoint, "SkipTLSVerify") != true);
  const bool uses_tls = !tls.verify || !tls.ca_pem.empty() || !tls.certificate_pem.empty();
  return route_to_host(text_at(endpoint, "Host"), uses_tls ? std::optional(tls) : std::nullopt);
}

std::optional<ClientOptions> tls_from_environment() {
  const bool verify = !get_env("DOCKER_TLS_VERIFY").empty();
  if (!verify && get_env("DOCKER_TLS").empty()) return std::nullopt;
  const std::string folder = get_env("DOCKER_CERT_PATH");
  return read_tls_folder(folder.empty() ? cli_config_folder() : folder, verify);
}

// Prefers a socket that this user may open, and then Docker's to Podman's.
std::string default_socket() {
  std::string runtime_folder = get_env("XDG_RUNTIME_DIR");
  // Cron, su and MCP clients do not pass the variable on.
  if (runtime_folder.empty()) runtime_folder = "/run/user/" + std::to_string(::geteuid());
  const Strings paths{"/var/run/docker.sock", runtime_folder + "/docker.sock",
                      runtime_folder + "/podman/podman.sock", "/run/podman/podman.sock"};
  for (const int mode : {W_OK, F_OK}) {
    for (const std::string& path : paths) {
      if (::access(path.c_str(), mode) == 0) return path;
    }
  }
  return paths[0];
}

}  // namespace

std::string cli_config_folder() {
  const std::string named = get_env("DOCKER_CONFIG");
  return named.empty() ? get_env("HOME") + "/.docker" : named;
}

Json read_cli_file(const std::string& path) {
  const std::string text = trimmed(read_file(path));
  Json settings = parse_json(text);
  if (!text.empty() && settings.is_null())
    throw Error(SANDHOST_MISCONFIGURED, path + " is not JSON; mend or remove it");
  return settings;
}

HttpRoute find_engine(const Json& options) {
  if (options.contains("host")) {
    if (!options.contains("tls")) return route_to_host(options["host"], std::nullopt);
    const ClientOptions tls = read_tls_folder(options["tls"], true);
    if (tls.ca_pem.empty() && tls.certificate_pem.empty()) {
      throw Error(SANDHOST_MISCONFIGURED, "the `tls` folder " + text_at(options, "tls") +
                                              " needs ca.pem, cert.pem and key.pem");
    }
    return route_to_host(options["host"], tls);
  }
  if (options.contains("tls"))
    throw Error(SANDHOST_MISCONFIGURED, "the option `tls` needs the option `host`");
  std::string context = text_at(options, "context");
  const std::string host = get_env("DOCKER_HOST");
  if (context.empty() && host.empty()) {
    context = get_env("DOCKER_CONTEXT");
    if (context.empty())
      context = text_at(read_cli_file(cli_config_folder() + "/config.json"), "currentContext");
  }
  if (!context.empty() && context != "default") return route_of_context(context);
  if (!host.empty()) return route_to_host(host, tls_from_environment());
  const std::string podman = get_env("CONTAINER_HOST");
  return route_to_host(podman.empty() ? default_socket() : podman, std::nullopt);
}

}  // namespace sandhost::bundled::docker

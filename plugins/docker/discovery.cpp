#include "docker/discovery.hpp"

#include <filesystem>

#include "common/run_program.hpp"
#include "text/base64.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr const char* kDefaultRegistry = "docker.io";
// The name that the CLI keeps the default registry's credentials under.
constexpr const char* kDefaultRegistryKey = "https://index.docker.io/v1/";

std::string config_folder() {
  const std::string named = variable("DOCKER_CONFIG");
  return named.empty() ? variable("HOME") + "/.docker" : named;
}

Json read_settings(const std::string& path) {
  const std::string text = trimmed(read_file(path));
  Json settings = parse_json(text);
  if (!text.empty() && settings.is_null())
    throw Error(SANDHOST_MISCONFIGURED, path + " is not JSON; mend or remove it");
  return settings;
}

Tls tls_in(const std::string& folder, bool verify) {
  return {.authority = read_file(folder + "/ca.pem"),
          .certificate = read_file(folder + "/cert.pem"),
          .key = read_file(folder + "/key.pem"),
          .verify = verify};
}

Whereabouts at_host(std::string host, std::optional<Tls> tls) {
  if (!contains(host, "://")) host.insert(0, host.starts_with('/') ? "unix://" : "tcp://");
  if (host.starts_with("unix://")) return {Address::parse(host, ""), std::nullopt};
  if (host.starts_with("https://") && !tls) tls.emplace();
  if (!host.starts_with("tcp://") && !host.starts_with("http://") &&
      !host.starts_with("https://")) {
    throw Error(
        SANDHOST_MISCONFIGURED,
        "an engine at " + host.substr(0, host.find("://")) +
            ":// is not supported; use unix:// or tcp://, or forward its socket, as with `ssh -L`");
  }
  return {Address::parse(host, tls ? "2376" : "2375"), tls};
}

Whereabouts in_context(const std::string& name) {
  const std::string store = config_folder() + "/contexts/";
  const Json endpoint =
      at(read_settings(store + "meta/" + text::digest(name) + "/meta.json"), "Endpoints/docker");
  if (endpoint.is_null()) {
    throw Error(SANDHOST_MISCONFIGURED,
                "there is no Docker context '" + name + "'; see `docker context ls`");
  }
  const Tls tls = tls_in(store + "tls/" + text::digest(name) + "/docker",
                         at(endpoint, "SkipTLSVerify") != true);
  const bool uses_tls = !tls.verify || !tls.authority.empty() || !tls.certificate.empty();
  return at_host(text_at(endpoint, "Host"), uses_tls ? std::optional(tls) : std::nullopt);
}

std::optional<Tls> tls_from_environment() {
  const bool verify = !variable("DOCKER_TLS_VERIFY").empty();
  if (!verify && variable("DOCKER_TLS").empty()) return std::nullopt;
  const std::string folder = variable("DOCKER_CERT_PATH");
  return tls_in(folder.empty() ? config_folder() : folder, verify);
}

// Docker's before Podman's, and of those the first that this user may use.
std::string usual_socket() {
  const std::string own = variable("XDG_RUNTIME_DIR");
  const Strings paths{"/var/run/docker.sock", own + "/docker.sock", own + "/podman/podman.sock",
                      "/run/podman/podman.sock"};
  for (const int mode : {W_OK, F_OK}) {
    for (const std::string& path : paths) {
      if (::access(path.c_str(), mode) == 0) return path;
    }
  }
  return paths[0];
}

// "https://example.com/v1/" and "example.com" are one registry.
std::string registry_named_by(std::string key) {
  if (contains(key, "://")) key.erase(0, key.find("://") + 3);
  key = key.substr(0, key.find('/'));
  return key == "index.docker.io" ? kDefaultRegistry : key;
}

std::string registry_of(const std::string& image) {
  const std::string first = image.substr(0, image.find('/'));
  const bool is_host =
      first != image && (first.find_first_of(".:") != std::string::npos || first == "localhost");
  return is_host ? registry_named_by(first) : kDefaultRegistry;
}

Json entry_for(const Json& table, const std::string& registry) {
  for (const auto& [key, value] : table.items()) {
    if (registry_named_by(key) == registry) return value;
  }
  return {};
}

// `podman login` can keep one for each namespace or repository, and the nearest counts.
Json login_for(const Json& table, const std::string& registry, const std::string& image) {
  std::string name = image.substr(0, image.find_first_of(":@", image.rfind('/') + 1));
  if (!name.starts_with(registry + "/")) name.insert(0, registry + "/");
  for (; contains(name, "/"); name.resize(name.rfind('/'))) {
    if (table.contains(name)) return table[name];
  }
  return entry_for(table, registry);
}

Json ask_helper(const std::string& name, const std::string& server, const Deadline& deadline) {
  const std::string program = "docker-credential-" + name;
  ProgramOutput ran;
  try {
    ran = run_program({program, "get"}, {}, server, deadline);
  } catch (const std::system_error& error) {
    throw Error(SANDHOST_MISCONFIGURED,
                std::string(error.what()) + "; install it, or take it out of Docker's config.json");
  }
  const Json answer = parse_json(ran.out);
  if (contains(ran.out, "credentials not found")) return {};
  if (ran.failed || !answer.is_object()) {
    throw Error(SANDHOST_MISCONFIGURED, program + " gave no credentials for " + server + ": " +
                                            (ran.failed ? ran.out + ran.err : ran.err));
  }
  if (text_at(answer, "Username") == "<token>")
    return {{"identitytoken", text_at(answer, "Secret")}};
  return {{"username", text_at(answer, "Username")}, {"password", text_at(answer, "Secret")}};
}

Json credentials_in(const Json& settings, const std::string& image, const std::string& server,
                    const Deadline& deadline) {
  const std::string registry = registry_of(image);
  Json helper = entry_for(at(settings, "credHelpers"), registry);
  if (helper.is_null()) helper = at(settings, "credsStore");
  if (helper.is_string() && !helper.get<std::string>().empty())
    return ask_helper(helper, server, deadline);
  Json entry = login_for(at(settings, "auths"), registry, image);
  const std::string pair = text::decode_base64(text_at(entry, "auth")).value_or("");
  if (contains(pair, ":")) {
    entry["username"] = pair.substr(0, pair.find(':'));
    entry["password"] = pair.substr(pair.find(':') + 1);
  }
  return entry;
}

}  // namespace

Whereabouts find_engine(const Json& options) {
  if (options.contains("host")) {
    if (!options.contains("tls")) return at_host(options["host"], std::nullopt);
    const Tls tls = tls_in(options["tls"], true);
    if (tls.authority.empty() && tls.certificate.empty()) {
      throw Error(SANDHOST_MISCONFIGURED, "the `tls` folder " + text_at(options, "tls") +
                                              " needs ca.pem, cert.pem and key.pem");
    }
    return at_host(options["host"], tls);
  }
  if (options.contains("tls"))
    throw Error(SANDHOST_MISCONFIGURED, "the option `tls` needs the option `host`");
  std::string context = text_at(options, "context");
  const std::string host = variable("DOCKER_HOST");
  if (context.empty() && host.empty()) {
    context = variable("DOCKER_CONTEXT");
    if (context.empty())
      context = text_at(read_settings(config_folder() + "/config.json"), "currentContext");
  }
  if (!context.empty() && context != "default") return in_context(context);
  if (!host.empty()) return at_host(host, tls_from_environment());
  const std::string podman = variable("CONTAINER_HOST");
  return at_host(podman.empty() ? usual_socket() : podman, std::nullopt);
}

std::string registry_credentials(const std::string& image, const Deadline& deadline) {
  const std::string registry = registry_of(image);
  const std::string server = registry == kDefaultRegistry ? kDefaultRegistryKey : registry;
  for (const std::string& path : {variable("REGISTRY_AUTH_FILE"), config_folder() + "/config.json",
                                  variable("XDG_RUNTIME_DIR") + "/containers/auth.json"}) {
    Json credentials = credentials_in(read_settings(path), image, server, deadline);
    if (credentials.empty()) continue;
    credentials["serveraddress"] = server;
    std::string text = text::encode_base64(credentials.dump());
    std::ranges::replace(text, '+', '-');
    std::ranges::replace(text, '/', '_');
    return text;
  }
  return {};
}

}  // namespace sandhost::bundled::docker

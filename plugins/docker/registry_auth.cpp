#include "docker/registry_auth.hpp"

#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "common/json.hpp"
#include "common/run_program.hpp"
#include "docker/discovery.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr const char* kDefaultRegistry = "docker.io";
// The CLI keeps the default registry's credentials under this key.
constexpr const char* kDefaultRegistryKey = "https://index.docker.io/v1/";

// The keys "https://example.com/v1/" and "example.com" name the same registry.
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

// `podman login` can keep a login for each namespace or repository, and the most specific applies.
Json login_for(const Json& table, const std::string& registry, const std::string& image) {
  std::string name = image.substr(0, image.find_first_of(":@", image.rfind('/') + 1));
  if (!name.starts_with(registry + "/")) name.insert(0, registry + "/");
  for (; contains(name, "/"); name.resize(name.rfind('/'))) {
    if (table.contains(name)) return table[name];
  }
  return entry_for(table, registry);
}

// A helper that has no login exits as it does on any failure, so only its text tells them apart.
bool helper_has_no_login(const std::string& output) {
  return contains(output, "credentials not found");
}

Json ask_helper(const std::string& name, const std::string& server, const Deadline& deadline) {
  const std::string program = "docker-credential-" + name;
  ProgramOutput output;
  try {
    output = run_program({program, "get"}, {}, server, deadline);
  } catch (const std::system_error& error) {
    throw Error(SANDHOST_MISCONFIGURED,
                std::string(error.what()) + "; install it, or take it out of Docker's config.json");
  }
  const Json answer = parse_json(output.out);
  if (helper_has_no_login(output.out)) return {};
  if (output.failed || !answer.is_object()) {
    throw Error(SANDHOST_MISCONFIGURED, program + " gave no credentials for " + server + ": " +
                                            (output.failed ? output.out + output.err : output.err));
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

// Returns the files in which `docker login` and `podman login` keep credentials.
Strings login_files() {
  const std::string runtime = get_env("XDG_RUNTIME_DIR");
  const std::string config = get_env("XDG_CONFIG_HOME");
  return {get_env("REGISTRY_AUTH_FILE"), cli_config_folder() + "/config.json",
          runtime.empty() ? "/run/containers/" + std::to_string(::getuid()) + "/auth.json"
                          : runtime + "/containers/auth.json",
          (config.empty() ? get_env("HOME") + "/.config" : config) + "/containers/auth.json"};
}

}  // namespace

std::string registry_credentials(const std::string& image, const Deadline& deadline) {
  const std::string registry = registry_of(image);
  const std::string server = registry == kDefaultRegistry ? kDefaultRegistryKey : registry;
  for (const std::string& path : login_files()) {
    Json credentials = credentials_in(read_cli_file(path), image, server, deadline);
    if (credentials.empty()) continue;
    credentials["serveraddress"] = server;
    // The engine expects the URL-safe alphabet.
    std::string encoded = text::encode_base64(credentials.dump());
    std::ranges::replace(encoded, '+', '-');
    std::ranges::replace(encoded, '/', '_');
    return encoded;
  }
  return {};
}

}  // namespace sandhost::bundled::docker

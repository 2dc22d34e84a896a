// The host's config, checked and with its defaults filled in. docs/configuration.md describes each
// key, and the members here have the keys' names.
#pragma once

#include <sandhost/host.hpp>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/strings.hpp"
#include "config/sources.hpp"
#include "document/document.hpp"
#include "policy/credential.hpp"
#include "policy/policy.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {

using namespace std::chrono_literals;

// The keys of a backend's `options` that the host reads itself. A plugin's schema need not list
// them, and the plugin is not given them.
inline const Strings kHostHandledOptions{"python", "preload"};

// Says how often a backend is tried, and how long the host waits between tries.
struct RetryPolicy {
  unsigned attempts = 3;
  Duration backoff = 200ms;
  Duration max_backoff = 10s;
};

// Holds an entry of `backends`, together with the keys that it inherits from the top level.
struct BackendConfig {
  std::string name;
  // The plugin's name, or the absolute path of its file.
  std::string plugin;
  unsigned pool = 4;
  // The language whose interpreter pooled sandboxes start in advance. It is a key of `languages`.
  std::string warm_language = "python";
  std::optional<uint64_t> memory_budget;
  // The most memory for the templates that the host makes unasked.
  uint64_t template_budget = uint64_t{512} << 20;
  Duration timeout = 30s;
  Duration start_timeout = 2min;
  RetryPolicy retry;
  // The limits that the user set. ResolvedLimits has the defaults for the rest.
  Limits limits;
  Strings allow_unenforced;
  Dictionary env;
  Strings fallback;
  // The backend's own policy, or else the top level's. It is null if there is neither.
  std::shared_ptr<const Policy> policy;
  bool has_own_policy = false;
  // If any backend has a policy of its own, each has only the credentials that its policy lets out.
  std::vector<Credential> credentials;
  // The list of the images that a request may choose in place of `options.image`.
  Node images;
  // The built-in and the configured languages. Every backend has the same keys here.
  std::map<std::string, protocol::Language> languages;
  // The plugin's options. They are checked against the plugin's schema when it is loaded.
  Node options;
  // The node that an error about the plugin points to: the `plugin` key, or else the backend's own
  // entry. Its source is null for a bundled backend that the config does not list.
  Node origin;
};

// Holds an entry of `routes`. A request matches if it has the language and all of the labels.
struct Route {
  // An empty language matches every request.
  std::string language;
  Dictionary labels;
  std::string backend;
};

// A Config does not change once it is loaded, so any thread may read it. A reload makes a new one.
// Wherever a method takes a Client, null stands for the embedder, who may use every backend.
struct Config {
  // Reads the config that `options` names, and the policy that the config names. This blocks, so it
  // must not run on the loop. Throws Error.
  static Config load(const HostOptions& options);
  // Does the same from sources that have been read, and records each fault instead of throwing. If
  // there is any, the result is fit only to be searched for more.
  static Config read(const ConfigSources& sources, Faults& faults);

  // Returns the key in `languages` that `asked` stands for, allowing for aliases and case. An empty
  // name means Python. Throws Error if there is no such language.
  std::string language(const std::string& asked) const;

  // Returns the backend called `asked`, or the default backend if `asked` is empty. Throws Error if
  // there is no such backend.
  const BackendConfig& backend(const std::string& asked) const;

  // Returns whether the config lists `backend`, or has it as the default, a route or a fallback.
  // Every bundled plugin is a backend even if the config does not mention it.
  bool mentions(const std::string& backend) const;

  // Returns whether `client` may use `backend`. A client with no list of its own may use the
  // backends that the config mentions, except those that have a policy of their own.
  bool allows(const Client* client, const std::string& backend) const;

  // Throws Error, naming the backends that `client` may use, unless allows(client, backend).
  void require_access(const Client* client, const std::string& backend) const;

  // Returns the first route that matches, or null.
  const Route* find_route(const std::string& language, const Dictionary& labels) const;

  // Chooses the backend for a request: the one that is `named`, or else that of the first matching
  // route, or else the default. A client that may not use the default gets the first backend in its
  // own list instead. Throws Error if the backend does not exist or the client may not use it.
  const BackendConfig& route(const std::string& named, const std::string& language,
                             const Dictionary& labels, const Client* client) const;

  // Everything that the user wrote, normalised and merged, as check_config returns it.
  std::string json = "{}";
  std::string default_backend;
  // Whether the caller chose that backend for the whole host, in place of the routes.
  bool is_backend_forced = false;
  Duration max_timeout = 1h;
  Duration lease = 60s;
  LogLevel log_level = LogLevel::info;
  struct {
    unsigned after = 5;
    Duration duration = 10s;
  } pause;
  struct {
    unsigned concurrency = 64;
    unsigned size = 1024;
    // Unless the config sets it, this is `max_timeout`, and at least a minute.
    Duration timeout{};
  } queue;
  uint64_t buffer_budget = uint64_t{256} << 20;
  struct {
    Duration idle_timeout = 30min;
    Duration max_lifetime = 24h;
    unsigned max_open = 1024;
    bool sleeps_when_idle = true;
    // The path is empty if the config names none and the user has no home folder.
    std::string store;
    Duration retention = std::chrono::days(7);
    Duration save_interval = 30s;
    // How long to wait for another host to let go of a session. `queue.timeout` sets this too.
    Duration handover_timeout = 60s;
    uint64_t max_size = uint64_t{20} << 30;
  } sessions;
  Strings tool_folders{
      ".git",          ".hg",         ".svn",        "node_modules",       ".venv",
      "venv",          ".tox",        ".nox",        "__pycache__",        ".cache",
      ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".npm",
      ".gradle"};
  struct {
    std::string ca_file;
    std::optional<Destination> proxy;
    // The "USER:PASSWORD" of the upstream proxy's URL, decoded, or empty.
    std::string proxy_login;
    std::vector<Glob> no_proxy;
  } egress;
  std::string audit_log;
  // Whether every policy that the config names was loaded. Only a config with faults lacks one.
  bool has_every_policy = true;
  Strings plugin_paths;
  // The listed and the bundled backends. There is always at least one.
  std::map<std::string, BackendConfig> backends;
  std::vector<Route> routes;
};

// Returns why an environment cannot hold this variable, or an empty string if it can.
std::string variable_error(const std::string& name, const std::string& value);

// Returns each variable as "NAME=VALUE".
Strings to_environment(const Dictionary& variables);

}  // namespace sandhost::detail

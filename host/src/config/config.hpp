// The config, checked and with its defaults filled in. docs/configuration.md describes each key.
#pragma once

#include <sandhost/host.hpp>

#include "document/document.hpp"
#include "policy/credential.hpp"
#include "policy/policy.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {

using namespace std::chrono_literals;

inline const Strings kHostHandledOptions{"python", "preload"};

struct RetryPolicy {
  unsigned attempts = 3;
  Duration backoff = 200ms;
  Duration max_backoff = 10s;
};

struct BackendConfig {
  std::string name;
  // A name or an absolute path.
  std::string plugin;
  unsigned pool = 4;
  std::optional<uint64_t> memory_budget;
  Duration timeout = 30s;
  Duration start_timeout = 2min;
  RetryPolicy retry;
  // Only those that the user set.
  Limits limits;
  Strings allow_unenforced;
  Dictionary env;
  Strings fallback;
  std::map<std::string, protocol::Language> languages;
  // Checked against the plugin's schema when that is loaded.
  Node options;
  // Where `plugin` was written.
  Node origin;
};

struct Route {
  std::string language;
  Dictionary labels;
  std::string backend;
};

struct Config {
  static Config load(const HostOptions& options);

  // The name that `asked` is or stands for. Throws Error.
  std::string language(const std::string& asked) const;
  const BackendConfig& backend(const std::string& asked) const;
  // Whether anything in the config leads to this backend, which a bundled one need not.
  bool mentions(const std::string& backend) const;
  bool allows(const Client* client, const std::string& backend) const;
  // Throws Error unless `client` may use `backend`. A null client may use every backend.
  void require_access(const Client* client, const std::string& backend) const;
  // The first route that matches, or null.
  const Route* find_route(const std::string& language, const Dictionary& labels) const;
  // The backend that is named, or else the first route's that matches, or else the default, or for
  // a client that may not use that, its own first. Throws Error if the client may not use it.
  const BackendConfig& route(const std::string& named, const std::string& language,
                             const Dictionary& labels, const Client* client) const;

  // As check_config returns it.
  std::string json = "{}";
  std::string default_backend;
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
    Duration timeout = 60s;
  } queue;
  uint64_t buffer_budget = uint64_t{256} << 20;
  struct {
    Duration idle_timeout = 30min;
    Duration max_lifetime = 24h;
    unsigned max_open = 1024;
  } sessions;
  std::optional<Policy> policy;
  std::vector<Credential> credentials;
  struct {
    std::string ca_file;
    std::optional<Destination> proxy;
    // USER:PASSWORD
    std::string proxy_login;
    std::vector<Glob> no_proxy;
  } egress;
  std::string audit_log;
  Strings plugin_paths;
  std::map<std::string, BackendConfig> backends;
  std::vector<Route> routes;
};

// Reads `policy`, `credentials`, `egress` and `audit_log`.
void read_security(const Node& root, Config& config);

// Why this cannot be in an environment, or nothing.
std::string variable_error(const std::string& name, const std::string& value);
Strings to_environment(const Dictionary& variables);

}  // namespace sandhost::detail

// The config's `server` section, parsed and checked. docs/server.md describes each key.
#pragma once

#include <sandhost/host.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"

namespace sandhost::server {

// A client as the host knows it, with the quota that only the server enforces.
struct ClientIdentity : Client {
  // The most calls that the client may have under way, including those that are queued.
  unsigned max_calls = 4096;
};
using ClientIdentityPtr = std::shared_ptr<const ClientIdentity>;

// The settings that a reload cannot change.
struct ListenerSettings {
  SocketAddress listen;
  // Where clients reach this server. It is set only for one of several replicas.
  std::optional<SocketAddress> advertise;
  std::optional<SocketAddress> metrics;
  // The paths of PEM files. They are empty if TLS, or client certificates, are not in use.
  std::string certificate;
  std::string key;
  std::string client_ca;
  // The size in bytes of the largest request.
  uint64_t max_message = uint64_t{32} << 20;

  bool operator==(const ListenerSettings&) const = default;
};

// How long and how much the server remembers of each client's finished runs.
struct RetentionLimits {
  Duration duration = std::chrono::minutes(10);
  uint64_t max_ids = 100000;
  // The total size in bytes of the stored results.
  uint64_t max_size = uint64_t{64} << 20;
};

// All that the server itself takes from the config.
struct ServerSettings {
  // Reads the config and the tokens and certificates that it names, so it may block for as long as
  // those files do. Throws Error for a bad config, or one that would expose the server.
  static ServerSettings load(const HostOptions& options);
  // Returns "KEY: why" for each fault that load() would find in a config, which is given as
  // check_config returns it. A token's variable may be unset, since a service has its own.
  static std::vector<std::string> find_faults(const std::string& config_json);

  ListenerSettings listener;
  RetentionLimits remember;

  // The client that a caller on the Unix socket is, if it sends no token.
  ClientIdentityPtr owner;
  // Every client, including the owner if the server listens on a Unix socket.
  std::map<std::string, ClientIdentityPtr> by_name;
  // The key is the token's digest, so that the time of a look-up reveals nothing about any token.
  std::map<std::string, ClientIdentityPtr> by_token;
  // The key is a name in the client's certificate.
  std::map<std::string, ClientIdentityPtr, std::less<>> by_subject;

  Duration drain_timeout = std::chrono::seconds(30);
  Duration gc_interval = std::chrono::minutes(5);
  LogLevel log_level = LogLevel::info;
  // The host acts on `sessions.when_idle`, and the server only tells its clients of it.
  bool ends_idle_sessions = false;
};

}  // namespace sandhost::server

// The config's `server` section, checked. docs/server.md describes each key.
#pragma once

#include <sandhost/host.hpp>

#include "core/address.hpp"

namespace sandhost::server {

using namespace std::chrono_literals;

struct Identity : Client {
  // How many it may have under way.
  unsigned max_calls = 4096;
};
using IdentityPtr = std::shared_ptr<const Identity>;

struct Settings {
  // Reads the secrets too, and refuses an unsafe set-up. Throws Error.
  static Settings load(const HostOptions& options);

  // Only a restart changes these.
  struct Fixed {
    Address listen;
    std::optional<Address> advertise;
    std::optional<Address> metrics;
    std::string certificate;
    std::string key;
    std::string client_ca;
    uint64_t max_message = uint64_t{32} << 20;

    bool operator==(const Fixed&) const = default;
  } fixed;

  struct Remember {
    Duration duration = 10min;
    uint64_t max_ids = 100000;
    uint64_t max_size = uint64_t{64} << 20;
  } remember;

  // Whoever reaches the Unix socket without a token.
  IdentityPtr owner;
  // Every client that can call, which is the owner too if there is a socket.
  std::map<std::string, IdentityPtr> by_name;
  // By the token's digest, so that looking one up tells nothing of the others.
  std::map<std::string, IdentityPtr> by_token;
  std::map<std::string, IdentityPtr, std::less<>> by_subject;
  Duration drain_timeout = 30s;
  Duration gc_interval = 5min;
  LogLevel log_level = LogLevel::info;
};

// SHA-256.
std::string digest(std::string_view bytes);

}  // namespace sandhost::server

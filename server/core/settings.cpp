#include "core/settings.hpp"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

namespace sandhost::server {
namespace {

using nlohmann::json;

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 4096;
constexpr const char* kOwner = "owner";

[[noreturn]] void reject(const std::string& key, const std::string& why) {
  throw Error("BadConfig", "server." + key + ": " + why);
}

std::string read_token(const json& client, const std::string& key) {
  std::string token(kLongestToken + 1, '\0');
  if (client.contains("token_file")) {
    const std::string path = client["token_file"];
    std::ifstream file(path);
    if (!file) reject(key, "cannot read " + path + ": " + std::generic_category().message(errno));
    token.resize(static_cast<size_t>(file.read(token.data(), std::ssize(token)).gcount()));
  } else {
    const std::string name = client["token_env"];
    const char* value =
        std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): nothing sets any
    if (!value) reject(key, "the variable " + name + " is not set");
    token = value;
  }
  const bool is_too_long = token.size() > kLongestToken;
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (is_too_long || token.size() < kShortestToken ||
      std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    reject(key,
           "a token must be 16 to 4096 ASCII characters, without spaces; make one with "
           "`openssl rand -hex 32`");
  }
  return token;
}

void read_client(const std::string& name, const json& client, bool is_only_client,
                 Settings& settings) {
  const std::string key = "clients." + name;
  if (name.empty()) reject("clients", "each client needs a name");
  auto identity = std::make_shared<Identity>();
  identity->name = name;
  identity->is_only_client = is_only_client;
  settings.by_name[name] = identity;
  identity->backends = client.value("backends", identity->backends);
  identity->concurrency = client.value("concurrency", identity->concurrency);
  identity->max_sessions = client.value("max_sessions", identity->max_sessions);
  identity->max_calls = client.value("max_calls", identity->max_calls);
  if (client.contains("backends") && identity->backends.empty()) {
    reject(key, "`backends` is empty; name some, or take the client out");
  }
  const size_t tokens = client.count("token_file") + client.count("token_env");
  if (tokens > 1) reject(key, "give token_file or token_env, not both");
  if (tokens == 0 && !client.contains("subject") && name != kOwner) {
    reject(key, "give it a token_file, a token_env, or its certificate's `subject`");
  }
  const auto add = [&](auto& table, const std::string& proof, const std::string& what) {
    if (const auto [first, is_new] = table.emplace(proof, identity); !is_new) {
      reject(key, "its " + what + " is also " + first->second->name + "'s; give each its own");
    }
  };
  if (tokens) add(settings.by_token, digest(read_token(client, key)), "token");
  if (client.contains("subject")) {
    if (settings.fixed.client_ca.empty()) reject(key, "a `subject` needs server.tls.client_ca");
    add(settings.by_subject, client["subject"].get<std::string>(), "subject");
  }
  if (name == kOwner) settings.owner = identity;
}

// gRPC would only log these faults, and then fail every handshake.
void check_certificates(const Settings::Fixed& fixed) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> trial(SSL_CTX_new(TLS_server_method()),
                                                                SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(trial.get(), [](char*, int, int, void*) { return 0; });
  const auto check = [](int outcome, const char* key, const std::string& why) {
    ERR_clear_error();
    if (outcome != 1) reject(key, why);
  };
  check(SSL_CTX_use_certificate_chain_file(trial.get(), fixed.certificate.c_str()),
        "tls.certificate", "cannot read a PEM certificate from " + fixed.certificate);
  check(SSL_CTX_use_PrivateKey_file(trial.get(), fixed.key.c_str(), SSL_FILETYPE_PEM) == 1
            ? SSL_CTX_check_private_key(trial.get())
            : 0,
        "tls.key", "cannot read the certificate's key, as unencrypted PEM, from " + fixed.key);
  if (fixed.client_ca.empty()) return;
  check(SSL_CTX_load_verify_file(trial.get(), fixed.client_ca.c_str()), "tls.client_ca",
        "cannot read a PEM certificate from " + fixed.client_ca);
}

Settings::Fixed read_fixed(const json& server) {
  const auto tcp_address = [&](const std::string& key) -> std::optional<Address> {
    if (!server.contains(key)) return std::nullopt;
    Address address = Address::parse(server[key], "server." + key);
    if (address.is_socket()) reject(key, "this must be HOST:PORT");
    return address;
  };
  const json tls = server.value("tls", json::object());
  Settings::Fixed fixed{.listen = server.contains("listen")
                                      ? Address::parse(server["listen"], "server.listen")
                                      : Address::usual(),
                        .advertise = tcp_address("advertise"),
                        .metrics = tcp_address("metrics"),
                        .certificate = tls.value("certificate", ""),
                        .key = tls.value("key", ""),
                        .client_ca = tls.value("client_ca", "")};
  fixed.max_message = server.value("max_message", fixed.max_message);
  if (!tls.empty()) check_certificates(fixed);
  if (const auto& own = fixed.advertise; own && (own->host == "0.0.0.0" || own->host == "::")) {
    reject("advertise", "name the host at which clients reach this replica");
  }
  return fixed;
}

void check_exposure(const Settings& settings, bool allows_plaintext) {
  const Address& address = settings.fixed.listen;
  if (address.is_socket()) return;
  if (settings.by_token.empty() && settings.by_subject.empty()) {
    reject("listen", "anyone who reaches " + address.text() +
                         " could run code; add server.clients, each with a token or a "
                         "certificate's subject, or listen on unix:PATH");
  }
  if (settings.fixed.certificate.empty() && !address.is_loopback() && !allows_plaintext) {
    reject("listen", "tokens and code would reach " + address.text() +
                         " unencrypted; set server.tls, or server.allow_plaintext if something "
                         "else encrypts them");
  }
}

}  // namespace

Settings Settings::load(const HostOptions& options) {
  const json config = json::parse(check_config(options));
  const json server = config.value("server", json::object());
  Settings settings{.fixed = read_fixed(server)};
  json clients = server.value("clients", json::object());
  if (settings.fixed.listen.is_socket()) clients.emplace(kOwner, json::object());
  for (const auto& [name, client] : clients.items()) {
    read_client(name, client, clients.size() == 1, settings);
  }
  check_exposure(settings, server.value("allow_plaintext", false));

  const auto read_duration = [](const json& from, const char* key, Duration& into) {
    into = Duration(from.value(key, into.count()));
  };
  const json remember = server.value("remember", json::object());
  read_duration(remember, "duration", settings.remember.duration);
  settings.remember.max_ids = remember.value("max_ids", settings.remember.max_ids);
  settings.remember.max_size = remember.value("max_size", settings.remember.max_size);
  read_duration(server, "drain_timeout", settings.drain_timeout);
  read_duration(server, "gc_interval", settings.gc_interval);
  const std::map<std::string, LogLevel> levels{{"debug", LogLevel::debug},
                                               {"info", LogLevel::info},
                                               {"warning", LogLevel::warning},
                                               {"error", LogLevel::error}};
  settings.log_level = levels.at(config.value("log_level", "info"));
  return settings;
}

std::string digest(std::string_view bytes) {
  std::string sum(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(sum.data()));
  return sum;
}

}  // namespace sandhost::server

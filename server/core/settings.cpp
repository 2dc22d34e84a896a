#include "core/settings.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "posix/strings.hpp"
#include "text/digest.hpp"

namespace sandhost::server {
namespace {

using nlohmann::json;

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 4096;
constexpr const char* kOwner = "owner";

enum class Purpose : uint8_t { serving, checking };

[[noreturn]] void reject_setting(const std::string& key, const std::string& why) {
  throw Error(ErrorCode::bad_config, "server." + key + ": " + why);
}

std::string read_token(const json& client, const std::string& client_key) {
  const std::string key =
      client_key + (client.contains("token_file") ? ".token_file" : ".token_env");
  std::string token(kMaxTokenBytes + 1, '\0');
  if (client.contains("token_file")) {
    const std::string path = client["token_file"];
    std::ifstream file(path);
    if (!file)
      reject_setting(key, "cannot read " + path + ": " + std::generic_category().message(errno));
    token.resize(static_cast<size_t>(file.read(token.data(), std::ssize(token)).gcount()));
  } else {
    const std::string name = client["token_env"];
    const char* value = std::getenv(name.c_str());
    if (!value) reject_setting(key, "the variable " + name + " is not set");
    token = value;
  }
  const bool is_too_long = token.size() > kMaxTokenBytes;
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (is_too_long || token.size() < kMinTokenBytes ||
      std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    reject_setting(key,
                   "a token must be 16 to 4096 ASCII characters, without spaces; make one with "
                   "`openssl rand -hex 32`");
  }
  return token;
}

void read_client(const std::string& name, const json& client, bool is_only_client, Purpose purpose,
                 ServerSettings& settings) {
  const std::string key = "clients." + name;
  if (name.empty()) reject_setting("clients", "each client needs a name");
  auto identity = std::make_shared<ClientIdentity>();
  identity->name = name;
  identity->is_only_client = is_only_client;
  settings.by_name[name] = identity;
  identity->backends = client.value("backends", identity->backends);
  identity->concurrency = client.value("concurrency", identity->concurrency);
  identity->max_sessions = client.value("max_sessions", identity->max_sessions);
  identity->max_calls = client.value("max_calls", identity->max_calls);
  identity->admin = client.value("admin", identity->admin);
  if (client.contains("backends") && identity->backends.empty()) {
    reject_setting(key, "`backends` is empty; name some, or take the client out");
  }
  const size_t tokens = client.count("token_file") + client.count("token_env");
  if (tokens > 1) reject_setting(key, "give token_file or token_env, not both");
  if (tokens == 0 && !client.contains("subject") && name != kOwner) {
    reject_setting(key, "give it a token_file, a token_env, or its certificate's `subject`");
  }
  const auto add = [&](auto& table, const std::string& credential, const std::string& what) {
    if (const auto [first, is_new] = table.emplace(credential, identity); !is_new) {
      reject_setting(key,
                     "its " + what + " is also " + first->second->name + "'s; give each its own");
    }
  };
  const bool is_out_of_reach = purpose == Purpose::checking && client.contains("token_env") &&
                               !std::getenv(client.value("token_env", "").c_str());
  if (tokens && !is_out_of_reach)
    add(settings.by_token, text::digest(read_token(client, key)), "token");
  if (client.contains("subject")) {
    if (settings.listener.client_ca.empty())
      reject_setting(key, "a `subject` needs server.tls.client_ca");
    add(settings.by_subject, client["subject"].get<std::string>(), "subject");
  }
  if (name == kOwner) settings.owner = identity;
}

// Refuses unusable PEM files now, because gRPC would only log the fault and fail every handshake.
void check_certificates(const ListenerSettings& listener) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_server_method()),
                                                                  SSL_CTX_free);
  // Without a callback, OpenSSL would prompt on the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto check = [](int outcome, const char* key, const std::string& why) {
    ERR_clear_error();
    if (outcome != 1) reject_setting(key, why);
  };
  check(SSL_CTX_use_certificate_chain_file(context.get(), listener.certificate.c_str()),
        "tls.certificate", "cannot read a PEM certificate from " + listener.certificate);
  check(SSL_CTX_use_PrivateKey_file(context.get(), listener.key.c_str(), SSL_FILETYPE_PEM) == 1
            ? SSL_CTX_check_private_key(context.get())
            : 0,
        "tls.key", "cannot read the certificate's key, as unencrypted PEM, from " + listener.key);
  if (listener.client_ca.empty()) return;
  check(SSL_CTX_load_verify_file(context.get(), listener.client_ca.c_str()), "tls.client_ca",
        "cannot read a PEM certificate from " + listener.client_ca);
}

SocketAddress read_tcp_address(const json& server, const std::string& key) {
  SocketAddress address = SocketAddress::parse(server[key], "server." + key);
  if (address.is_unix()) reject_setting(key, "this must be HOST:PORT");
  return address;
}

void read_listen(const json& server, ListenerSettings& listener) {
  listener.listen = server.contains("listen")
                        ? SocketAddress::parse(server["listen"], "server.listen")
                        : SocketAddress::default_socket();
  // A service manager makes a folder under /run only as it starts the server.
  const std::string& path = listener.listen.path;
  if (!server.contains("listen") || path.empty() || path.starts_with("/run/")) return;
  if (std::error_code error;
      !std::filesystem::is_directory(std::filesystem::path(path).parent_path(), error)) {
    reject_setting("listen",
                   "cannot use the socket's folder: " + (error ? error.message() : "it is a file"));
  }
}

void read_advertise(const json& server, ListenerSettings& listener) {
  if (!server.contains("advertise")) return;
  const std::string& host =
      listener.advertise.emplace(read_tcp_address(server, "advertise")).tcp.host;
  if (host == "0.0.0.0" || host == "::") {
    reject_setting("advertise", "name the host at which clients reach this replica");
  }
}

void read_metrics(const json& server, ListenerSettings& listener) {
  if (!server.contains("metrics")) return;
  const SocketAddress& address = listener.metrics.emplace(read_tcp_address(server, "metrics"));
  const url::HostPort& main = listener.listen.tcp;
  const bool is_same_host = main.host == address.tcp.host || main.host == "0.0.0.0" ||
                            address.tcp.host == "0.0.0.0" ||
                            (main.is_loopback() && address.tcp.host == "localhost");
  if (is_same_host && address.tcp.port == main.port && main.port != 0) {
    reject_setting("metrics", "this is also server.listen; give each a port of its own");
  }
}

void read_tls(const json& server, ListenerSettings& listener) {
  const json tls = server.value("tls", json::object());
  listener.certificate = tls.value("certificate", "");
  listener.key = tls.value("key", "");
  listener.client_ca = tls.value("client_ca", "");
  if (!tls.empty()) check_certificates(listener);
}

// Refuses a TCP address on which anyone could run code, or could read the tokens. An address that
// did not parse has no host.
void check_exposure(const json& server, const ListenerSettings& listener) {
  const SocketAddress& address = listener.listen;
  if (address.is_unix() || address.tcp.host.empty()) return;
  const auto has_credential = [](const json& client) {
    return client.contains("token_file") || client.contains("token_env") ||
           client.contains("subject");
  };
  const json clients = server.value("clients", json::object());
  if (std::none_of(clients.begin(), clients.end(), has_credential)) {
    throw Error(ErrorCode::bad_config,
                "server: anyone who reaches " + address.text() +
                    " could run code; add server.clients, each with a token or a "
                    "certificate's subject, or listen on unix:PATH");
  }
  if (listener.certificate.empty() && !address.tcp.is_loopback() &&
      !server.value("allow_plaintext", false)) {
    throw Error(ErrorCode::bad_config,
                "server: tokens and code would reach " + address.text() +
                    " unencrypted; set server.tls, or server.allow_plaintext if something "
                    "else encrypts them");
  }
}

// Reads the listener and the clients, and returns a message for each fault in them.
Strings read_access(const json& server, Purpose purpose, ServerSettings& settings) {
  Strings faults;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  };
  for (const auto read : {read_listen, read_advertise, read_metrics, read_tls}) {
    attempt([&] { read(server, settings.listener); });
  }
  json clients = server.value("clients", json::object());
  if (settings.listener.listen.is_unix()) clients.emplace(kOwner, json::object());
  for (const auto& client : clients.items()) {
    attempt(
        [&] { read_client(client.key(), client.value(), clients.size() == 1, purpose, settings); });
  }
  attempt([&] { check_exposure(server, settings.listener); });
  return faults;
}

}  // namespace

std::vector<std::string> ServerSettings::find_faults(const std::string& config_json) {
  const json config = json::parse(config_json);
  ServerSettings settings;
  return config.contains("server") ? read_access(config["server"], Purpose::checking, settings)
                                   : Strings();
}

ServerSettings ServerSettings::load(const HostOptions& options) {
  const json config = json::parse(check_config(options));
  const json server = config.value("server", json::object());
  ServerSettings settings;
  if (const Strings faults = read_access(server, Purpose::serving, settings); !faults.empty()) {
    throw Error(ErrorCode::bad_config, join(faults, "\n"));
  }
  settings.listener.max_message = server.value("max_message", settings.listener.max_message);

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
  settings.ends_idle_sessions =
      config.value(json::json_pointer("/sessions/when_idle"), "") == "end";
  return settings;
}

}  // namespace sandhost::server

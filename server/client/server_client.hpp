// The interface of libsandhost-client.so, the module that the command line loads for --server.
// This header needs neither gRPC nor the proto, so a build without them has it too.
#pragma once

#include <sandhost/delegate.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::client {

// Says where a server is, and how to prove who is calling. docs/command-line.md has the rules.
struct ServerOptions {
  // There is one address for each replica, and at least one.
  std::vector<std::string> addresses;
  std::string token;
  // If this is not set, the addresses and the certificates decide.
  std::optional<bool> tls;
  // These three hold PEM text, or are empty.
  std::string ca;
  std::string certificate;
  std::string key;
  // The name in the server's certificate, if that is not the first address's host.
  std::string server_name;
  // The backend for every action that names none.
  std::string backend;
  // Receives the failures that no result reports, on any thread.
  std::function<void(std::string_view)> log;
};

// Carries out a Host's actions on a server. Closing it closes the sessions that it has opened. The
// output of an action that reads a file or an archive must be streamed.
class ServerClient : public Delegate {
 public:
  // Starts to check that a server answers and admits this client. The operation must succeed before
  // any other method but close() is called.
  virtual Operation connect() = 0;
  // Returns whether the server's `sessions.when_idle` is `end`.
  virtual bool ends_idle_sessions() const = 0;
};

}  // namespace sandhost::client

// The module's entry point. It opens no connection, and throws for bad options.
extern "C" SANDHOST_API void sandhost_make_client(
    const sandhost::client::ServerOptions& options,
    std::shared_ptr<sandhost::client::ServerClient>& client);

// A client for the Docker Engine API, which Podman serves too.
#pragma once

#include <cstdint>
#include <string>

#include "common/json.hpp"
#include "common/net/http.hpp"
#include "common/net/socket.hpp"
#include "common/ownership.hpp"

namespace sandhost::bundled::docker {

// A complete response from the engine.
struct EngineReply {
  // Parses a response's body. A failure always gets a message, even if its body is not JSON.
  static EngineReply parse(unsigned status, const std::string& text);
  // Reads the rest of `response`, and parses it.
  static EngineReply read(HttpResponse& response, const Deadline& deadline);

  bool ok() const { return status / 100 == 2; }
  // Returns the body if the request succeeded, and throws Error otherwise. `action` completes the
  // message "the engine cannot ...", as "start a container" does.
  const Json& require(const std::string& action) const;
  // Returns the engine's explanation of a failure.
  std::string message() const { return text_at(body, "message"); }

  unsigned status = 0;
  Json body;
  // The Unix time of the response by the engine's clock, or zero if it is not known.
  int64_t time = 0;
};

// Calls one engine, with the newest version of the API that both sides know. Thread-safe. Each call
// throws Error if the engine cannot be reached, but returns a response of any status.
class EngineClient {
 public:
  // Pings the engine to learn its version. Throws Error if it is too old.
  EngineClient(const HttpRoute& route, const Deadline& deadline);

  // Sends a request, and returns a response whose body can be read as it arrives.
  HttpResponse open(HttpRequest request, const Deadline& deadline);
  // Sends a request, and reads the whole response.
  EngineReply call(HttpRequest request, const Deadline& deadline);
  // Does the same in Podman's own API, where the request's target follows "/libpod".
  EngineReply call_libpod(HttpRequest request, const Deadline& deadline);
  // Removes a container, and waits until it is gone. The caller must know that `id` is ours.
  void remove_container(const std::string& id, const Deadline& deadline);

  // Opens a connection for a request that upgrades it, which the caller writes itself.
  Socket connect(const Deadline& deadline) const;
  // Returns `target` with the API's version in front.
  std::string versioned(const std::string& target) const { return "/v" + version_ + target; }

  const HttpAddress& address() const { return route_.address; }
  // Returns the engine's address and version, for a report.
  std::string describe() const;
  // Returns whether the engine is reached by a Unix socket. A forwarded socket counts too.
  bool is_on_this_machine() const { return address().is_unix(); }
  bool is_podman() const { return !podman_version_.empty(); }

 private:
  HttpResponse send(HttpRequest request, const Deadline& deadline);

  const HttpRoute route_;
  HttpClient client_;
  std::string version_;
  std::string podman_version_;
};

// Returns the query parameter "filters=...", for an object that maps each filter to its values.
std::string filters(const Json& wanted);

// Converts an object's `Labels` field, which is null if it has no labels.
Labels labels_in(const Json& labels);

}  // namespace sandhost::bundled::docker

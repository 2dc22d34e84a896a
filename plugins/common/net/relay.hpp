// Joins the stream that the host is given to a remote process's standard input and output. What the
// process writes to standard error is passed on only until the guest speaks. Only relay.cpp
// compiles Asio and Beast's WebSocket.
#pragma once

#include "common/net/http.hpp"

namespace sandhost::bundled {

// Letting go of it closes both sides.
class Relay {
 public:
  virtual ~Relay() = default;
  virtual bool is_open() const = 0;
  // Whether the engine says, within this long, that the process has exited.
  virtual bool await_exit(Clock::duration at_most) = 0;
};

struct Relayed {
  std::unique_ptr<Relay> relay;
  Fd stream;
};

// An answer to a WebSocket handshake that was not an upgrade.
struct Declined : std::runtime_error {
  Declined(unsigned code, const std::string& body, std::string wait)
      : std::runtime_error(body), status(code), retry_after(std::move(wait)) {}
  unsigned status;
  std::string retry_after;
};

// One thread for all of a backend's relays, which must not outlive it.
class Relays {
 public:
  Relays();
  Relays(const Relays&) = delete;
  Relays& operator=(const Relays&) = delete;
  ~Relays();

  // Docker's attach: raw input, and output in frames with 8-byte headers.
  Relayed attach(HttpResponse upgraded);
  // Kubernetes's exec: a WebSocket whose messages each begin with a channel. Throws Declined.
  Relayed exec(HttpClient& client, const HttpRequest& request, const Deadline& deadline);

 private:
  struct Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace sandhost::bundled

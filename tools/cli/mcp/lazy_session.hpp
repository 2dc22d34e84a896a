// The session in which an MCP client's tool calls run.
#pragma once

#include <sandhost/host.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace sandhost::cli::mcp {

// Opens a session when one is needed, and copies the input files into it. No method waits, because
// opening can take minutes, and the server must hear pings, cancellations and signals meanwhile.
class LazySession {
 public:
  // `host` must outlive this object.
  LazySession(const Host& host, OpenSession options, std::vector<File> inputs)
      : host_(host), options_(std::move(options)), inputs_(std::move(inputs)) {}

  // Starts opening a session, unless one is open or opening.
  void open();
  // Moves the opening on as far as it can. Throws Error if it has failed, after which open() may be
  // called again.
  void advance();
  // Returns an fd that is readable when advance() has something to do, or -1 if nothing is opening.
  int event_fd() const;

  // Returns the session once it is open and has its files, or else null.
  const Session* ready() const { return session_ && !step_ ? &*session_ : nullptr; }
  // Lets the session go if it has this name, so that the next open() makes a new one.
  void discard(const std::string& id);

 private:
  const Host& host_;
  const OpenSession options_;
  const std::vector<File> inputs_;
  std::optional<Session> session_;
  // The step under way, which is the OpenSession until `session_` is set, and then each WriteFile.
  std::optional<Operation> step_;
  size_t next_input_ = 0;
};

}  // namespace sandhost::cli::mcp

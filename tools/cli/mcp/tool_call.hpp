// One call of an MCP tool, from its request to its reply.
#pragma once

#include <sandhost/host.hpp>

#include <chrono>
#include <optional>
#include <string>

#include "mcp/protocol.hpp"

namespace sandhost::cli::mcp {

// Runs a tool's action in a session, and reports its progress and its result to the client. No
// method waits for the sandbox. Destroying the call cancels the action, and sends no reply.
class ToolCall {
 public:
  // The shortest time between two notifications of a call's progress.
  static constexpr std::chrono::milliseconds kMinProgressInterval{100};

  ToolCall(McpRequest request, Action action);

  const McpRequest& request() const { return request_; }
  bool has_started() const { return operation_.has_value(); }
  // Returns the name of the session in which the call was started.
  const std::string& session_id() const { return session_id_; }
  // Returns an fd that is readable when advance() has output to take, or -1 before the start.
  int event_fd() const;

  // Starts the action.
  void start(const Session& session);
  // Takes the output that has come, and sends progress if it is due. Returns true once the call is
  // ready for reply().
  bool advance();
  // Sends the result. Returns true if the result shows that the session has ended.
  bool reply();

 private:
  using Clock = std::chrono::steady_clock;

  void report_progress();

  McpRequest request_;
  Action action_;
  bool reads_file_;
  std::string session_id_;
  std::optional<Operation> operation_;
  // The content of the file being read, or else the latest output that has not been reported.
  std::string received_;
  Clock::time_point started_at_ = Clock::now();
  Clock::time_point reported_at_ = started_at_;
};

}  // namespace sandhost::cli::mcp

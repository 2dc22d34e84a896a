// One call of an MCP tool, from its request to its reply.
#pragma once

#include <sandhost/host.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "mcp/lazy_session.hpp"
#include "mcp/protocol.hpp"
#include "mcp/renderer.hpp"
#include "mcp/tools.hpp"

namespace sandhost::cli::mcp {

// Runs a tool's action in a session, and reports its progress and its result to the client. No
// method waits for the sandbox. Destroying the call cancels the action, and sends no reply.
class ToolCall {
 public:
  // The shortest time between two notifications of a call's progress.
  static constexpr std::chrono::milliseconds kMinProgressInterval{100};

  ToolCall(McpRequest request, ToolAction call);

  const McpRequest& request() const { return request_; }
  bool has_started() const { return phase_ != Phase::queued; }
  // Returns the name of the session in which the call was started.
  const std::string& session_id() const { return session_id_; }
  // Returns an fd that is readable when advance() has output to take, or -1.
  int event_fd() const;

  // Starts the call in `session`, which must be ready.
  void start(LazySession& session);
  // Takes the output that has come, and sends progress if it is due. Returns true once the call is
  // ready for reply().
  bool advance(LazySession& session);
  // Stops the action, but lets the call go on until its changes to a folder have come back.
  void cancel();
  // Sends the result, with the `notes` that cancelled calls have left. A cancelled call adds its
  // own to them instead. Returns true if the result shows that the session has ended.
  bool reply(std::vector<std::string>& notes, Renderer& renderer);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Phase : uint8_t { queued, copying_in, running, copying_out, done };

  void start_action(const Session& session);
  bool is_in(const LazySession& session) const;
  bool take_output();
  void finish_action(LazySession& session);
  void report_progress();

  McpRequest request_;
  ToolAction call_;
  bool reads_file_;
  bool is_cancelled_ = false;
  bool is_session_durable_ = false;
  std::string session_id_;
  Phase phase_ = Phase::queued;
  BackgroundSync::Ticket sync_;
  std::optional<Operation> operation_;
  Result result_;
  std::vector<std::string> sync_warnings_;
  // The content of the file being read, or else the latest output that has not been reported.
  std::string received_;
  Clock::time_point started_at_ = Clock::now();
  Clock::time_point reported_at_ = started_at_;
};

}  // namespace sandhost::cli::mcp

#include "mcp/tool_call.hpp"

#include <algorithm>
#include <utility>
#include <variant>

#include "mcp/tool_result.hpp"

namespace sandhost::cli::mcp {
namespace {

// A call with no new output still reports this often, so that its client does not time out.
constexpr std::chrono::milliseconds kIdleProgressInterval{1000};
constexpr size_t kProgressTextBytes = 1000;

bool shows_session_ended(const Result& result) {
  if (result.status == Status::lost) return true;
  if (result.status != Status::rejected || !result.error) return false;
  const ErrorCode code = result.error->code;
  return code == ErrorCode::session_closed || code == ErrorCode::session_expired ||
         code == ErrorCode::session_lost;
}

}  // namespace

ToolCall::ToolCall(McpRequest request, Action action)
    : request_(std::move(request)),
      action_(std::move(action)),
      reads_file_(std::holds_alternative<ReadFile>(action_)) {}

int ToolCall::event_fd() const {
  return operation_ ? operation_->event_fd(Operation::Event::readable) : -1;
}

void ToolCall::start(const Session& session) {
  session_id_ = session.id();
  operation_.emplace(
      session.start(action_, {.output = reads_file_ || std::holds_alternative<Request>(action_)}));
}

bool ToolCall::advance() {
  while (operation_ && operation_->wait_for(Operation::Event::readable, Duration(0))) {
    const std::optional<Chunk> chunk = operation_->read();
    if (!chunk) return true;
    received_ += chunk->data;
    if (!reads_file_) {
      received_.erase(0, received_.size() - std::min(received_.size(), kProgressTextBytes));
    }
    if (received_.size() > kMaxFileBytes) return true;
  }
  if (!request_.progress_token.is_null()) report_progress();
  return false;
}

void ToolCall::report_progress() {
  const bool has_output = !reads_file_ && !received_.empty();
  const Clock::time_point now = Clock::now();
  if (now - reported_at_ < (has_output ? kMinProgressInterval : kIdleProgressInterval)) return;
  reported_at_ = now;
  const char* const state = operation_ ? "running" : "starting the sandbox";
  send_message({{"method", "notifications/progress"},
                {"params",
                 {{"progressToken", request_.progress_token},
                  {"progress", std::chrono::duration<double>(now - started_at_).count()},
                  {"message", has_output ? std::exchange(received_, {}) : state}}}});
}

bool ToolCall::reply() {
  if (received_.size() > kMaxFileBytes) {
    request_.reply(
        tool_error("the file is larger than 7MiB; read part of it with run_command or run_code"));
    return false;
  }
  Result& result = operation_->wait();
  if (reads_file_) result.out = std::move(received_);
  const bool has_session_ended = shows_session_ended(result);
  if (has_session_ended) {
    result.warnings.emplace_back(
        "the next call starts a new sandbox, without the old variables and files");
  }
  request_.reply(tool_result(action_, result));
  return has_session_ended;
}

}  // namespace sandhost::cli::mcp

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

// A durable session outlives its sandbox. It is unknown once it has been deleted or has passed its
// retention, and it can never wake from a save that is damaged.
bool shows_session_ended(const Result& result, bool is_durable) {
  if (result.status == Status::lost) return !is_durable;
  if (result.status != Status::rejected || !result.error) return false;
  const ErrorCode code = result.error->code;
  return code == ErrorCode::session_closed || code == ErrorCode::session_expired ||
         code == ErrorCode::session_lost || code == ErrorCode::unknown_session ||
         code == ErrorCode::bad_store;
}

// A wake's warnings come with the first call on a file, and again with the first run.
void add_new_notes(std::vector<std::string>& notes, const std::vector<std::string>& more) {
  for (const std::string& note : more) {
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
}

}  // namespace

ToolCall::ToolCall(McpRequest request, ToolAction call)
    : request_(std::move(request)),
      call_(std::move(call)),
      reads_file_(std::holds_alternative<ReadFile>(call_.action)) {}

int ToolCall::event_fd() const {
  return operation_ ? operation_->event_fd(Operation::Event::readable) : -1;
}

void ToolCall::start(LazySession& session) {
  session_id_ = session.ready()->id();
  is_session_durable_ = session.is_durable();
  if (!session.sync()) return start_action(*session.ready());
  sync_ = session.sync()->request(BackgroundSync::Direction::in);
  phase_ = Phase::copying_in;
}

void ToolCall::start_action(const Session& session) {
  phase_ = Phase::running;
  operation_.emplace(session.start(
      call_.action, {.output = reads_file_ || std::holds_alternative<Request>(call_.action)}));
}

bool ToolCall::advance(LazySession& session) {
  if (sync_ && sync_->is_done) {
    const BackgroundSync::Ticket sync = std::exchange(sync_, nullptr);
    sync_warnings_.insert(sync_warnings_.end(), sync->warnings.begin(), sync->warnings.end());
    const bool was_copying_in = std::exchange(phase_, Phase::done) == Phase::copying_in;
    if (!was_copying_in) {
      if (sync->error)
        sync_warnings_.push_back(std::string("the changes did not all come back: ") +
                                 sync->error->what());
    } else if (sync->error || !is_in(session) || is_cancelled_) {
      const Error error = sync->error.value_or(
          is_cancelled_ ? Error(ErrorCode::cancelled, "it was cancelled")
                        : Error(ErrorCode::session_lost, "the session has ended"));
      result_ = {.status = error.status(), .error = error.failure()};
    } else {
      start_action(*session.ready());
    }
  }
  if (phase_ == Phase::running && take_output()) finish_action(session);
  if (phase_ != Phase::done && !is_cancelled_ && !request_.progress_token.is_null())
    report_progress();
  return phase_ == Phase::done;
}

bool ToolCall::is_in(const LazySession& session) const {
  return session.ready() && session.ready()->id() == session_id_;
}

void ToolCall::finish_action(LazySession& session) {
  if (received_.size() <= kMaxFileBytes) result_ = std::move(operation_->wait());
  operation_.reset();
  phase_ = Phase::done;
  if (!is_in(session) || !session.sync() || shows_session_ended(result_, is_session_durable_))
    return;
  sync_ = session.sync()->request(BackgroundSync::Direction::out);
  phase_ = Phase::copying_out;
}

// Returns true once the action has nothing more to give.
bool ToolCall::take_output() {
  while (operation_->wait_for(Operation::Event::readable, Duration(0))) {
    const std::optional<Chunk> chunk = operation_->read();
    if (!chunk) return true;
    received_ += chunk->data;
    if (!reads_file_) {
      received_.erase(0, received_.size() - std::min(received_.size(), kProgressTextBytes));
    }
    if (received_.size() > kMaxFileBytes) return true;
  }
  return false;
}

void ToolCall::report_progress() {
  const bool has_output = !reads_file_ && !received_.empty();
  const Clock::time_point now = Clock::now();
  if (now - reported_at_ < (has_output ? kMinProgressInterval : kIdleProgressInterval)) return;
  reported_at_ = now;
  const char* const state = phase_ == Phase::running  ? "running"
                            : phase_ == Phase::queued ? "starting the sandbox"
                                                      : "copying the folder";
  send_message({{"method", "notifications/progress"},
                {"params",
                 {{"progressToken", request_.progress_token},
                  {"progress", std::chrono::duration<double>(now - started_at_).count()},
                  {"message", has_output ? std::exchange(received_, {}) : state}}}});
}

void ToolCall::cancel() {
  is_cancelled_ = true;
  if (phase_ == Phase::queued) phase_ = Phase::done;
  if (operation_) operation_->cancel();
}

bool ToolCall::reply(std::vector<std::string>& notes, Renderer& renderer) {
  add_new_notes(notes, result_.warnings);
  add_new_notes(notes, sync_warnings_);
  const bool has_session_ended = shows_session_ended(result_, is_session_durable_);
  if (is_cancelled_) return has_session_ended;
  if (received_.size() > kMaxFileBytes) {
    request_.reply(
        tool_error("the file is larger than 7MiB; read part of it with run_command or run_code"));
    return false;
  }
  result_.warnings = std::exchange(notes, {});
  if (reads_file_) result_.out = std::move(received_);
  if (has_session_ended) {
    result_.warnings.emplace_back(
        "the next call starts a new sandbox, without the old variables and files");
  }
  request_.reply(tool_result(call_, result_, renderer));
  return has_session_ended;
}

}  // namespace sandhost::cli::mcp

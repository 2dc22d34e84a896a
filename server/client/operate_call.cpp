#include "client/operate_call.hpp"

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "grpc/messages.hpp"

namespace sandhost::client {
namespace {

constexpr size_t kMaxUnreadBytes = size_t{2} << 20;
// A piece of this size fits in a message whatever the server's `max_message` is.
constexpr size_t kInputPieceBytes = size_t{256} << 10;
constexpr std::chrono::seconds kCancelTimeout{10};

class OperateCall {
 public:
  OperateCall(const ReplicaChannel& channel, const OutgoingAction& action, ClientJob& job)
      : channel_(channel),
        action_(action),
        job_(job),
        unsent_(action.upload),
        is_input_open_(action.first.start().stream_input()) {}

  CallOutcome run() {
    if (is_cancelled()) return {cancelled_result()};
    channel_.authorize(context_);
    stream_ = channel_.stub->AsyncOperate(&context_, job_.queue.get(), writing_.begin());
    for (; writing_.is_pending; job_.queue.wait()) {
      if (is_cancelled()) drop();
    }
    // The action is written only to a call that has connected, so otherwise it cannot have run.
    const bool is_sent = writing_.ok && !is_dropped_;
    if (is_sent) relay();
    const grpc::Status status = finish();
    if (result_) return {std::move(*result_), false};
    if (is_dropped_) return {cancelled_result(), false};
    return {channel_.explain(status, context_, is_sent), !has_used_streams_};
  }

 private:
  bool is_cancelled() const { return job_.must_stop(action_.cleans_up); }

  // A server cancels the work of a call that has gone, but its result is then never heard.
  void drop() {
    is_dropped_ = true;
    context_.TryCancel();
  }

  void relay() {
    stream_->Write(action_.first, writing_.begin());
    while (reading_.ok && !result_) {
      if (job_.is_abandoned) drop();
      if (is_accepted_) is_cancelled() ? send_cancel() : send_next_control();
      // A cancelled action has little output left, and its result comes only after that.
      if (!reading_.is_pending &&
          (job_.source.unread_bytes() < kMaxUnreadBytes || is_cancelled())) {
        stream_->Read(&event_, reading_.begin());
      }
      const CallStep* done = job_.queue.wait();
      if (done == &reading_ && reading_.ok) take_event();
      if (done == &cancelling_ && !cancel_status_.ok()) drop();
    }
  }

  void take_event() {
    switch (event_.kind_case()) {
      case v1::Event::kAccepted:
        is_accepted_ = true;
        if (action_.on_accepted) action_.on_accepted();
        break;
      case v1::Event::kStdout: return emit(Chunk::Stream::out, event_.stdout());
      case v1::Event::kStderr: return emit(Chunk::Stream::err, event_.stderr());
      case v1::Event::kResult: return take_result();
      default: break;  // The event comes from a newer server, and is ignored.
    }
  }

  void emit(Chunk::Stream stream, std::string_view bytes) {
    has_used_streams_ = true;
    job_.source.emit(stream, bytes);
  }

  void take_result() {
    try {
      result_ = server::take_result(*event_.mutable_result());
    } catch (const Error& error) {
      result_ = failed_result({ErrorCode::host_error, "the result from " + channel_.address +
                                                          " cannot be read: " + error.what()});
    }
  }

  bool can_write() const { return !writing_.is_pending && writing_.ok; }

  void send_next_control() {
    if (!can_write()) return;
    v1::Control control;
    if (const auto wanted = job_.source.take_control()) {
      has_used_streams_ = true;
      if (const auto* size = std::get_if<TerminalSize>(&*wanted)) {
        control.mutable_resize()->set_columns(size->columns);
        control.mutable_resize()->set_rows(size->rows);
      } else {
        control.set_signal(std::get<int>(*wanted));
      }
    } else if (!is_input_open_ || !take_input(control)) {
      return;
    }
    stream_->Write(control, writing_.begin());
  }

  // Puts the next piece of input, or its end, in `control`. Returns false if neither has come.
  bool take_input(v1::Control& control) {
    if (unsent_.empty()) {
      auto next = action_.takes_callers_input ? job_.source.take_input() : std::nullopt;
      if (!next) {
        is_input_open_ = false;
        control.set_end_of_input(true);
        return true;
      }
      unsent_ = piece_ = std::move(*next);
      if (unsent_.empty()) return false;
      has_used_streams_ = true;
    }
    control.set_input(std::string(unsent_.substr(0, kInputPieceBytes)));
    unsent_.remove_prefix(control.input().size());
    has_sent_input_ = true;
    return true;
  }

  // The stream's own `cancel` would wait behind input that the code has not read.
  void send_cancel() {
    if (has_sent_cancel_) return;
    if (has_sent_input_) {
      has_sent_cancel_ = true;
      action_.is_id_shared ? drop() : cancel_by_id();
    } else if (can_write()) {
      has_sent_cancel_ = true;
      v1::Control control;
      control.set_cancel(true);
      stream_->Write(control, writing_.begin());
    }
  }

  void cancel_by_id() {
    v1::CancelRequest request;
    request.set_id(action_.first.start().id());
    channel_.authorize(cancel_context_);
    cancel_context_.set_deadline(std::chrono::system_clock::now() + kCancelTimeout);
    cancel_call_ = channel_.stub->AsyncCancel(&cancel_context_, request, job_.queue.get());
    cancel_call_->Finish(&cancel_response_, &cancel_status_, cancelling_.begin());
  }

  // Returns the call's status, once gRPC has no further use for any member.
  grpc::Status finish() {
    if (result_) context_.TryCancel();
    grpc::Status status;
    stream_->Finish(&status, reading_.begin());
    while (reading_.is_pending) job_.queue.wait();
    context_.TryCancel();
    cancel_context_.TryCancel();
    while (writing_.is_pending || cancelling_.is_pending) job_.queue.wait();
    return status;
  }

  const ReplicaChannel& channel_;
  const OutgoingAction& action_;
  ClientJob& job_;

  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::Control, v1::Event>> stream_;
  CallStep writing_;
  CallStep reading_;
  v1::Event event_;
  std::optional<Result> result_;

  grpc::ClientContext cancel_context_;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::CancelResponse>> cancel_call_;
  CallStep cancelling_;
  v1::CancelResponse cancel_response_;
  grpc::Status cancel_status_;

  // `unsent_` points into the action's upload at first, and then into the caller's latest piece.
  std::string piece_;
  std::string_view unsent_;
  bool is_input_open_;
  bool is_accepted_ = false;
  bool has_sent_input_ = false;
  bool has_sent_cancel_ = false;
  bool has_used_streams_ = false;
  bool is_dropped_ = false;
};

}  // namespace

CallOutcome operate(const ReplicaChannel& channel, const OutgoingAction& action, ClientJob& job) {
  return OperateCall(channel, action, job).run();
}

}  // namespace sandhost::client

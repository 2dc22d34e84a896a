#include "grpc/operation_bridge.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace sandhost::server {
namespace {

constexpr uint64_t kMaxUnreadRepeatBytes = uint64_t{256} << 20;
constexpr size_t kMaxHeldInputBytes = size_t{64} << 20;

bool is_ready(const Operation& operation, Operation::Event event) {
  return operation.wait_for(event, Duration::zero());
}

void deliver(const RpcOutcome& outcome, Rpc& rpc) {
  if (const auto* error = std::get_if<Error>(&outcome)) return rpc.refuse(*error);
  rpc.answer(std::get<0>(outcome));
}

}  // namespace

void deliver_repeat(const RpcOutcome& outcome, Rpc& rpc) {
  const auto* result = std::get_if<0>(&outcome);
  const uint64_t bytes = result ? (*result)->size() : 0;
  const std::shared_ptr<uint64_t> unread = rpc.unread_repeat_bytes;
  if (*unread > 0 && *unread + bytes > kMaxUnreadRepeatBytes) {
    return rpc.refuse(Error(ErrorCode::too_many_calls,
                            "this request has run, but the client has yet to read the results of "
                            "its other repeats; read those, and ask again"));
  }
  *unread += bytes;
  rpc.buffer_share = {unread.get(), [unread, bytes](void* /*count*/) { *unread -= bytes; }};
  rpc.answered_at = std::chrono::steady_clock::now();
  deliver(outcome, rpc);
}

void OperationBridge::start(CompletionLoop& loop) {
  watch_caller(caller_);
  operation_.on_change([this, &loop, weak = weak_from_this()] {
    if (is_wakeup_posted_.exchange(true)) return;
    loop.post([weak] {
      const OperationBridgePtr self = weak.lock();
      if (!self) return;
      self->is_wakeup_posted_ = false;
      self->advance();
    });
  });
  if (caller_->is_bidirectional()) {
    caller_->send(accepted_event(), [self = shared_from_this()] { self->advance(); });
  } else {
    has_all_controls_ = true;
  }
  advance();
}

void OperationBridge::add_repeat(const RpcPtr& rpc) {
  repeats_.push_back(rpc);
  watch_caller(rpc);
}

void OperationBridge::watch_caller(const RpcPtr& rpc) {
  rpc->on_done = [self = shared_from_this(), gone = rpc.get()] { self->remove_caller(gone); };
}

void OperationBridge::remove_caller(const Rpc* gone) {
  if (caller_.get() == gone) caller_ = nullptr;
  std::erase_if(repeats_, [&](const RpcPtr& each) { return each.get() == gone; });
  // A repeat cannot take over the first call's input or its tools.
  if (!has_finished_ && !caller_ && (repeats_.empty() || awaits_input_ || has_tools_)) cancel();
  advance();
}

void OperationBridge::cancel() {
  was_cancelled_ = true;
  operation_.cancel();
}

void OperationBridge::cancel_if_revoked(const ServerSettings& settings) {
  if ((awaits_input_ || has_tools_) && caller_ && !caller_->is_still_authentic(settings)) cancel();
}

void OperationBridge::advance() {
  if (!has_finished_ && is_ready(operation_, Operation::Event::finished)) {
    has_finished_ = true;
    buffer_share_ = operation_.keep_in_budget();
    if (caller_) {
      caller_->buffer_share = buffer_share_;
      caller_->answered_at = std::chrono::steady_clock::now();
      // The host picks the id of an action that has no field for one.
      caller_->id = operation_.wait().id;
    }
    on_finish_(*this, std::move(operation_.wait()));
  }
  relay();
}

void OperationBridge::conclude(RpcOutcome outcome) {
  buffer_share_ = nullptr;
  const RpcOutcome& kept = outcome_.emplace(std::move(outcome));
  for (const RpcPtr& rpc : std::exchange(repeats_, {})) deliver_repeat(kept, *rpc);
  relay();
}

void OperationBridge::relay() {
  send_tool_calls();
  send_output();
  write_held_input();
  if (!caller_) return;
  if (outcome_ && has_all_output_) return deliver(*outcome_, *std::exchange(caller_, nullptr));
  receive_control();
}

void OperationBridge::send_output() {
  while (!has_all_output_ && !(caller_ && caller_->is_sending()) &&
         is_ready(operation_, Operation::Event::readable)) {
    std::optional<Chunk> chunk = operation_.read();
    has_all_output_ = !chunk;
    if (!chunk || !caller_) continue;
    caller_->send(output_event(std::move(*chunk)),
                  [self = shared_from_this()] { self->advance(); });
  }
}

void OperationBridge::send_tool_calls() {
  if (!has_tools_ || !caller_ || caller_->is_sending() ||
      !is_ready(operation_, Operation::Event::called)) {
    return;
  }
  std::optional<ToolCall> call = operation_.next_call();
  if (!call) return;
  if (!call->is_withdrawn) open_calls_.insert(call->id);
  caller_->send(tool_call_event(std::move(*call)),
                [self = shared_from_this()] { self->advance(); });
}

void OperationBridge::take_answer(v1::ToolAnswer& piece) {
  // The host refuses an answer that is too large, however little it passes the limit by.
  if (partial_answer_.size() <= ToolLimits::kLargestSize) partial_answer_ += piece.content();
  if (piece.has_more()) return;
  open_calls_.erase(piece.id());
  operation_.answer(
      {piece.id(), std::exchange(partial_answer_, {}), std::move(*piece.mutable_error())});
}

void OperationBridge::write_held_input() {
  if (!held_input_.empty() && is_ready(operation_, Operation::Event::writable))
    operation_.write(std::exchange(held_input_, {}));
  if (held_input_.empty() && std::exchange(is_end_of_input_held_, false)) operation_.close_input();
}

void OperationBridge::receive_control() {
  if (is_receiving_ || has_all_controls_ || has_finished_) return;
  const bool expects_answer = !open_calls_.empty() && held_input_.size() < kMaxHeldInputBytes;
  if (!expects_answer && !is_ready(operation_, Operation::Event::writable)) return;
  is_receiving_ = true;
  caller_->receive([self = shared_from_this()](v1::Control* control) {
    self->is_receiving_ = false;
    self->apply_control(control);
    self->advance();
  });
}

void OperationBridge::apply_control(v1::Control* control) {
  if (!control) {
    has_all_controls_ = true;
    // The client ended its stream without end_of_input, so what it sent may be incomplete.
    // Nor could it answer a tool's call.
    if (awaits_input_ || has_tools_) cancel();
    return;
  }
  switch (control->kind_case()) {
    case v1::Control::kInput:
      if (!awaits_input_) break;
      if (held_input_.empty()) {
        held_input_ = std::move(*control->mutable_input());
      } else {
        held_input_ += control->input();
      }
      break;
    case v1::Control::kEndOfInput:
      awaits_input_ = false;
      is_end_of_input_held_ = true;
      break;
    case v1::Control::kToolAnswer: take_answer(*control->mutable_tool_answer()); break;
    case v1::Control::kSignal: operation_.signal(control->signal()); break;
    case v1::Control::kCancel: cancel(); break;
    case v1::Control::kResize:
      operation_.resize({static_cast<uint16_t>(std::min(control->resize().columns(), 65535U)),
                         static_cast<uint16_t>(std::min(control->resize().rows(), 65535U))});
      break;
    default: break;  // The control comes from a newer client, and is ignored.
  }
}

}  // namespace sandhost::server

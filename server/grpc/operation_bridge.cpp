#include "grpc/operation_bridge.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace sandhost::server {
namespace {

constexpr uint64_t kMaxUnreadRepeatBytes = uint64_t{256} << 20;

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
  // A repeat cannot take over the first call's input, so without that call the input never ends.
  if (!has_finished_ && !caller_ && (repeats_.empty() || awaits_input_)) cancel();
  advance();
}

void OperationBridge::cancel() {
  was_cancelled_ = true;
  operation_.cancel();
}

void OperationBridge::cancel_if_revoked(const ServerSettings& settings) {
  if (awaits_input_ && caller_ && !caller_->is_still_authentic(settings)) cancel();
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
  send_output();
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

void OperationBridge::receive_control() {
  if (is_receiving_ || has_all_controls_ || has_finished_ ||
      !is_ready(operation_, Operation::Event::writable)) {
    return;
  }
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
    if (awaits_input_) cancel();
    return;
  }
  switch (control->kind_case()) {
    case v1::Control::kInput: operation_.write(control->input()); break;
    case v1::Control::kEndOfInput:
      awaits_input_ = false;
      operation_.close_input();
      break;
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

// OperationSource, which gives a Delegate the event loop's side of an operation's state.
#include <sandhost/delegate.hpp>

#include <utility>

#include "runtime/operation_state.hpp"

namespace sandhost {

OperationSource::OperationSource(Streaming streaming, std::function<void()> wake)
    : state_(std::make_shared<detail::OperationState>(nullptr, streaming)) {
  state_->wake_delegate = std::move(wake);
}

Operation OperationSource::operation() const {
  return Operation(state_);
}

void OperationSource::cancel() {
  state_->cancel();
}

bool OperationSource::is_cancelled() const {
  return state_->cancelled();
}

std::optional<std::string> OperationSource::take_input() {
  return state_->take_input();
}

// New controls stay in the state's bounded queue until the earlier ones have been taken.
void OperationSource::take_updates() {
  const auto updates = state_->take_updates(controls_.empty());
  controls_.insert(controls_.end(), updates.controls.begin(), updates.controls.end());
  unread_bytes_ -= updates.output_consumed;
}

std::optional<OperationSource::Control> OperationSource::take_control() {
  take_updates();
  if (controls_.empty()) return std::nullopt;
  const Control next = controls_.front();
  controls_.pop_front();
  return next;
}

void OperationSource::emit(Chunk::Stream stream, std::string_view bytes) {
  unread_bytes_ += bytes.size();
  state_->emit(stream, bytes);
}

size_t OperationSource::unread_bytes() {
  take_updates();
  return unread_bytes_;
}

void OperationSource::finish(Result result) {
  state_->finish(std::move(result));
}

}  // namespace sandhost

// Operation, which forwards to the state that it shares with the event loop.
#include <sandhost/operation.hpp>

#include <utility>

#include "api/tool_threads.hpp"
#include "runtime/operation_state.hpp"

namespace sandhost {

Operation::Operation(std::shared_ptr<detail::OperationState> state,
                     std::shared_ptr<detail::ToolThreads> tool_threads)
    : state_(std::move(state)), tool_threads_(std::move(tool_threads)) {}

Operation::Operation(Operation&& other) noexcept = default;

Operation& Operation::operator=(Operation&& other) noexcept {
  const Operation old(std::exchange(state_, std::move(other.state_)),
                      std::exchange(tool_threads_, std::move(other.tool_threads_)));
  return *this;
}

Operation::~Operation() {
  if (!state_) return;
  const bool goes_on = state_->abandon();
  if (tool_threads_ && !goes_on) tool_threads_->stop_and_wait();
}

Result& Operation::wait() & {
  return state_->wait();
}

Result Operation::wait() && {
  return std::move(state_->wait());
}

std::optional<Chunk> Operation::read() {
  return state_->read();
}

bool Operation::write(std::string_view bytes) {
  return state_->write(bytes);
}

void Operation::close_input() {
  state_->close_input();
}

std::optional<ToolCall> Operation::next_call() {
  return state_->next_call();
}

void Operation::answer(ToolAnswer answer) {
  state_->answer(std::move(answer));
}

void Operation::cancel() {
  state_->cancel();
}

void Operation::signal(int number) {
  state_->control(number);
}

void Operation::resize(TerminalSize size) {
  state_->control(size);
}

void Operation::detach() {
  state_->detach();
}

bool Operation::wait_for(Event event, Duration timeout) const {
  return state_->wait_for(event, timeout);
}

void Operation::on_change(std::function<void()> wake) {
  state_->on_change(std::move(wake));
}

std::shared_ptr<void> Operation::when(Event event, std::function<void()> wake) const {
  return state_->when(event, std::move(wake));
}

std::shared_ptr<void> Operation::keep_in_budget() const {
  return state_->keep_in_budget();
}

int Operation::event_fd(Event event) const {
  return state_->event_fd(event);
}

}  // namespace sandhost

#include <sandhost/operation.hpp>

#include "runtime/progress.hpp"

namespace sandhost {

std::string_view to_string(Status status) {
  constexpr std::array kNames{"ok",        "error",    "timeout",     "out_of_memory",
                              "cancelled", "rejected", "unavailable", "lost"};
  return kNames.at(static_cast<size_t>(status));
}

Result require_ok(Result result) {
  if (result.ok()) return result;
  if (result.error) throw Error(result.error->name, result.error->message, result.status);
  throw Error("ExitCode", "it exited with code " + std::to_string(result.exit_code.value_or(-1)),
              result.status);
}

Operation::Operation(std::shared_ptr<detail::Progress> progress) : progress_(std::move(progress)) {}

Operation::Operation(Operation&& other) noexcept = default;

Operation& Operation::operator=(Operation&& other) noexcept {
  const Operation old(std::exchange(progress_, std::move(other.progress_)));
  return *this;
}

Operation::~Operation() {
  if (progress_) progress_->abandon();
}

Result& Operation::wait() & {
  return progress_->wait();
}

Result Operation::wait() && {
  return std::move(progress_->wait());
}

std::optional<Chunk> Operation::read() {
  return progress_->read();
}

bool Operation::write(std::string_view bytes) {
  return progress_->write(bytes);
}

void Operation::close_input() {
  progress_->close_input();
}

void Operation::cancel() {
  progress_->cancel();
}

void Operation::signal(int number) {
  progress_->control(number);
}

void Operation::resize(TerminalSize size) {
  progress_->control(size);
}

void Operation::detach() {
  progress_->detach();
}

bool Operation::wait_for(Event event, Duration patience) const {
  return progress_->wait_for(event, patience);
}

void Operation::on_change(std::function<void()> wake) {
  progress_->on_change(std::move(wake));
}

std::shared_ptr<void> Operation::when(Event event, std::function<void()> wake) const {
  return progress_->when(event, std::move(wake));
}

std::shared_ptr<void> Operation::keep_in_budget() const {
  return progress_->keep_in_budget();
}

int Operation::event_fd(Event event) const {
  return progress_->event_fd(event);
}

}  // namespace sandhost

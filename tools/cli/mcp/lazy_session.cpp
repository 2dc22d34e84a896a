#include "mcp/lazy_session.hpp"

namespace sandhost::cli::mcp {

void LazySession::open() {
  if (session_ || step_) return;
  next_input_ = 0;
  step_.emplace(host_.start(options_));
}

void LazySession::advance() {
  while (step_ && step_->wait_for(Operation::Event::finished, Duration(0))) {
    const Result result = std::move(step_->wait());
    step_.reset();
    if (!result.ok()) session_.reset();
    require_ok(result);
    if (!session_) session_.emplace(host_.adopt_session(result));
    if (next_input_ == inputs_.size()) return;
    const File& file = inputs_[next_input_++];
    step_.emplace(
        session_->start(WriteFile{.path = file.path, .content = file.content, .mode = file.mode}));
  }
}

int LazySession::event_fd() const {
  return step_ ? step_->event_fd(Operation::Event::finished) : -1;
}

void LazySession::discard(const std::string& id) {
  if (session_ && session_->id() == id) session_.reset();
}

}  // namespace sandhost::cli::mcp

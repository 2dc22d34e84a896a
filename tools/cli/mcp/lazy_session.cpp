#include "mcp/lazy_session.hpp"

namespace sandhost::cli::mcp {

void LazySession::open() {
  if (session_ || step_) return;
  next_input_ = 0;
  step_.emplace(host_.start(setup_.options));
}

void LazySession::advance() {
  if (sync_) sync_->advance();
  while (step_ && step_->wait_for(Operation::Event::finished, Duration(0))) {
    const Result result = std::move(step_->wait());
    step_.reset();
    if (!result.ok()) session_.reset();
    require_ok(result);
    if (!session_) session_.emplace(host_.adopt_session(result));
    if (next_input_ == setup_.inputs.size()) return attach_folder();
    const File& file = setup_.inputs[next_input_++];
    step_.emplace(
        session_->start(WriteFile{.path = file.path, .content = file.content, .mode = file.mode}));
  }
}

void LazySession::attach_folder() {
  try {
    if (!setup_.folder.empty()) sync_.emplace(*session_, setup_.folder, setup_.is_dry_run);
  } catch (const Error&) {
    session_.reset();
    throw;
  }
}

int LazySession::event_fd() const {
  if (sync_) return sync_->event_fd();
  return step_ ? step_->event_fd(Operation::Event::finished) : -1;
}

void LazySession::discard(const std::string& id) {
  if (!session_ || session_->id() != id) return;
  sync_.reset();
  session_.reset();
}

}  // namespace sandhost::cli::mcp

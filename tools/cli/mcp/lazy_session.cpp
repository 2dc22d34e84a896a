#include "mcp/lazy_session.hpp"

#include <random>

#include "console.hpp"
#include "text/hex.hpp"

namespace sandhost::cli::mcp {
namespace {

// The prefix tells a reader of `sandhost sessions list` what a killed process has left.
std::string random_session_name() {
  std::random_device source;
  std::string bytes(16, '\0');
  for (char& byte : bytes) byte = static_cast<char>(source());
  return "mcp-" + text::encode_hex(bytes);
}

bool is_store_failure(const Result& result) {
  return result.error && (result.error->code == ErrorCode::bad_store ||
                          result.error->code == ErrorCode::save_failed);
}

}  // namespace

LazySession::~LazySession() {
  end_session();
  for (Operation& deletion : deletions_) {
    const Result& result = deletion.wait();
    if (result.error &&
        (is_store_failure(result) || result.error->code == ErrorCode::unreachable)) {
      print_message("the session could not be deleted: " + result.error->message);
    }
  }
}

void LazySession::open() {
  if (session_ || step_) return;
  next_input_ = 0;
  OpenSession options = setup_.options;
  if (options.durable) options.session = durable_name_ = random_session_name();
  step_.emplace(host_.start(std::move(options)));
}

void LazySession::advance() {
  if (sync_) sync_->advance();
  while (step_ && step_->wait_for(Operation::Event::finished, Duration(0))) {
    const Result result = std::move(step_->wait());
    step_.reset();
    if (result.error && is_store_failure(result) && !session_ && setup_.options.durable) {
      print_message("the session will end at sessions.max_lifetime, because it cannot be saved: " +
                    result.error->message);
      setup_.options.durable = false;
      durable_name_.clear();
      open();
      continue;
    }
    if (!result.ok()) end_session();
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
    end_session();
    throw;
  }
}

int LazySession::event_fd() const {
  if (sync_) return sync_->event_fd();
  return step_ ? step_->event_fd(Operation::Event::finished) : -1;
}

void LazySession::discard(const std::string& id) {
  if (session_ && session_->id() == id) end_session();
}

void LazySession::end_session() {
  sync_.reset();
  step_.reset();
  if (!durable_name_.empty()) {
    // Closing the session would save it first.
    if (session_) session_->detach();
    std::erase_if(deletions_, [](const Operation& each) {
      return each.wait_for(Operation::Event::finished, Duration(0));
    });
    deletions_.push_back(host_.start(DeleteSession{.session = std::exchange(durable_name_, {})}));
  }
  session_.reset();
}

}  // namespace sandhost::cli::mcp

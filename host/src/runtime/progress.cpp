#include "runtime/progress.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxWaitingInput = size_t{1} << 20;
constexpr size_t kMaxWaitingControls = 1024;
// Small pieces are joined, so that bounding the bytes bounds the memory.
constexpr size_t kSmallPiece = 16384;

}  // namespace

Operation Progress::already(Result result) {
  auto progress = std::make_shared<Progress>(nullptr, Streaming{});
  progress->finish(std::move(result));
  return Operation(std::move(progress));
}

bool Progress::holds(Event event) const {
  if (result_) return true;
  if (event == Event::readable) return !output_.empty();
  return event == Event::writable && (!input_open_ || input_bytes_ < kMaxWaitingInput);
}

void Progress::tell_callers() {
  for (size_t event = 0; event < flags_.size(); ++event) {
    if (auto& flag = flags_.at(event)) flag->set(holds(static_cast<Event>(event)));
  }
  if (on_change_) on_change_();
  for (Subscription& each : subscriptions_) {
    if (each.wake && holds(each.event)) std::exchange(each.wake, nullptr)();
  }
}

void Progress::mark_awaited() {
  if (share_) share_->mark_awaited();
}

void Progress::on_change(std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  on_change_ = std::move(wake);
}

std::shared_ptr<void> Progress::when(Event event, std::function<void()> wake) {
  std::unique_lock lock(mutex_);
  mark_awaited();
  if (holds(event)) {
    wake();
    return nullptr;
  }
  const auto entry = subscriptions_.insert(subscriptions_.end(), {event, std::move(wake)});
  lock.unlock();
  return {&*entry, [self = shared_from_this(), entry](void* /*subscription*/) {
            const std::scoped_lock held(self->mutex_);
            self->subscriptions_.erase(entry);
          }};
}

std::shared_ptr<void> Progress::keep_in_budget() {
  wait_for(Event::finished, std::nullopt);
  const std::scoped_lock lock(mutex_);
  if (share_) share_->mark_unsent();
  return share_;
}

// A host finishes every operation before its loop goes.
void Progress::tell_loop() {
  if (result_ || std::exchange(wake_is_posted_, true)) return;
  loop_->post([self = shared_from_this()] {
    {
      const std::scoped_lock lock(self->mutex_);
      self->wake_is_posted_ = false;
    }
    if (self->waker) self->waker->wake();
  });
}

bool Progress::wait_for(Event event, std::optional<Duration> patience) {
  std::unique_lock lock(mutex_);
  mark_awaited();
  const auto happened = [&] { return holds(event); };
  // Even a wait of no time would sleep, for the kernel's timer slack.
  if (patience && *patience <= Duration::zero()) return happened();
  if (patience) {
    return changed_.wait_for(lock, std::min<Duration>(*patience, std::chrono::years(1)), happened);
  }
  changed_.wait(lock, happened);
  return true;
}

int Progress::event_fd(Event event) {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  auto& flag = flags_.at(static_cast<size_t>(event));
  Flag& made = flag ? *flag : flag.emplace();
  made.set(holds(event));
  return made.fd();
}

Result& Progress::wait() {
  std::unique_lock lock(mutex_);
  mark_awaited();
  changed_.wait(lock, [&] { return holds(Event::finished); });
  share_.reset();
  return *result_;  // NOLINT(bugprone-unchecked-optional-access)
}

std::optional<Chunk> Progress::read() {
  std::unique_lock lock(mutex_);
  mark_awaited();
  changed_.wait(lock, [&] { return holds(Event::readable); });
  if (output_.empty()) return std::nullopt;
  Chunk chunk = std::move(output_.front());
  output_.pop_front();
  news_.output_consumed += chunk.data.size();
  if (news_.output_consumed >= kSmallPiece) tell_loop();
  tell_callers();
  return chunk;
}

bool Progress::write(std::string_view bytes) {
  std::string piece(bytes);
  std::unique_lock lock(mutex_);
  mark_awaited();
  changed_.wait(lock, [&] { return holds(Event::writable); });
  if (result_ || !input_open_) return false;
  input_bytes_ += piece.size();
  if (!input_.empty() && input_.back().size() < kSmallPiece) {
    input_.back() += piece;
  } else if (!piece.empty()) {
    input_.push_back(std::move(piece));
  }
  tell_loop();
  tell_callers();
  return true;
}

void Progress::close_input() {
  const std::scoped_lock lock(mutex_);
  input_open_ = false;
  tell_loop();
  tell_callers();
  changed_.notify_all();
}

void Progress::control(Control wanted) {
  const std::scoped_lock lock(mutex_);
  if (news_.controls.size() < kMaxWaitingControls) news_.controls.push_back(wanted);
  tell_loop();
}

void Progress::cancel() {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  cancelled_ = true;
  tell_loop();
}

void Progress::detach() {
  const std::scoped_lock lock(mutex_);
  detached_ = true;
}

void Progress::abandon() {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  on_change_ = nullptr;
  if (!detached_) cancelled_ = true;
  // A cancelled upload must not look complete.
  if (detached_) input_open_ = false;
  discards_output_ = true;
  for (const Chunk& chunk : output_) news_.output_consumed += chunk.data.size();
  output_.clear();
  tell_loop();
}

Progress::News Progress::take_news(bool with_controls) {
  const std::scoped_lock lock(mutex_);
  if (with_controls) return std::exchange(news_, {});
  return {.output_consumed = std::exchange(news_.output_consumed, 0)};
}

std::optional<std::string> Progress::take_input() {
  const std::scoped_lock lock(mutex_);
  if (input_.empty()) return input_open_ ? std::optional<std::string>("") : std::nullopt;
  std::string piece = std::move(input_.front());
  input_.pop_front();
  input_bytes_ -= piece.size();
  input_was_taken = true;
  tell_callers();
  changed_.notify_all();
  return piece;
}

void Progress::emit(Chunk::Stream stream, std::string_view bytes) {
  std::string piece(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (discards_output_) {
      news_.output_consumed += piece.size();
      return tell_loop();
    }
    if (!output_.empty() && output_.back().stream == stream &&
        output_.back().data.size() < kSmallPiece) {
      output_.back().data += piece;
    } else if (!piece.empty()) {
      output_.push_back({stream, std::move(piece)});
    }
    tell_callers();
  }
  changed_.notify_all();
}

void Progress::finish(Result result) {
  {
    const std::scoped_lock lock(mutex_);
    if (share_) {
      for (const Chunk& unread : output_) share_->add(unread.data.size());
      share_->mark_finished();
    }
    result_ = std::move(result);
    input_.clear();
    tell_callers();
  }
  changed_.notify_all();
}

void Progress::check_cancelled() const {
  if (cancelled_) throw Error("Cancelled", why_cancelled, Status::cancelled);
}

}  // namespace sandhost::detail

#include "runtime/operation_state.hpp"

#include <algorithm>
#include <bit>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxWaitingInput = size_t{1} << 20;
constexpr size_t kMaxWaitingControls = 1024;
// Pieces smaller than this are joined, so that a limit on the bytes also limits the memory.
constexpr size_t kSmallPiece = 16384;

// Returns how many bytes at the end of `text` begin a UTF-8 character without finishing it.
size_t unfinished_length(std::string_view text) {
  for (size_t length = 1; length <= std::min<size_t>(text.size(), 3); ++length) {
    // A first byte has as many leading ones as its character has bytes, and a later byte has one.
    const size_t ones = std::countl_one(static_cast<unsigned char>(text[text.size() - length]));
    if (ones != 1) return ones > length ? length : 0;
  }
  return 0;
}

}  // namespace

bool OperationState::holds(Event event) const {
  if (result_) return true;
  if (event == Event::readable) return !output_.empty();
  if (event == Event::called) return !calls_.empty() || (discards_output_ && !detached_);
  return event == Event::writable && (!input_open_ || input_bytes_ < kMaxWaitingInput);
}

void OperationState::notify_callers() {
  for (size_t event = 0; event < flags_.size(); ++event) {
    if (auto& flag = flags_.at(event)) flag->set(holds(static_cast<Event>(event)));
  }
  if (on_change_) on_change_();
  for (Subscription& each : subscriptions_) {
    if (each.wake && holds(each.event)) std::exchange(each.wake, nullptr)();
  }
}

void OperationState::mark_awaited() {
  if (share_) share_->mark_awaited();
}

void OperationState::on_change(std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  on_change_ = std::move(wake);
}

std::shared_ptr<void> OperationState::when(Event event, std::function<void()> wake) {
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

std::shared_ptr<void> OperationState::keep_in_budget() {
  wait_for(Event::finished, std::nullopt);
  const std::scoped_lock lock(mutex_);
  if (share_) share_->mark_unsent();
  return share_;
}

// The loop exists as long as there is no result, because a host finishes every operation before it
// destroys its loop.
void OperationState::notify_loop() {
  if (wake_delegate && !result_) return wake_delegate();
  if (result_ || std::exchange(wake_is_posted_, true)) return;
  loop_->post([self = shared_from_this()] {
    {
      const std::scoped_lock lock(self->mutex_);
      self->wake_is_posted_ = false;
    }
    if (self->waker) self->waker->wake();
  });
}

bool OperationState::wait_for(Event event, std::optional<Duration> timeout) {
  std::unique_lock lock(mutex_);
  mark_awaited();
  waits_for_calls_ |= event == Event::called;
  const auto happened = [&] { return holds(event); };
  // A wait of zero length would still sleep for the kernel's timer slack.
  if (timeout && *timeout <= Duration::zero()) return happened();
  if (timeout) {
    return changed_.wait_for(lock, std::min<Duration>(*timeout, std::chrono::years(1)), happened);
  }
  changed_.wait(lock, happened);
  return true;
}

int OperationState::event_fd(Event event) {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  auto& flag = flags_.at(static_cast<size_t>(event));
  PollableFlag& made = flag ? *flag : flag.emplace();
  made.set(holds(event));
  return made.fd();
}

Result& OperationState::wait() {
  std::unique_lock lock(mutex_);
  mark_awaited();
  changed_.wait(lock, [&] { return holds(Event::finished); });
  share_.reset();
  return *result_;  // NOLINT(bugprone-unchecked-optional-access)
}

std::optional<Chunk> OperationState::read() {
  std::unique_lock lock(mutex_);
  mark_awaited();
  changed_.wait(lock, [&] { return holds(Event::readable); });
  if (output_.empty()) return std::nullopt;
  Chunk chunk = std::move(output_.front());
  output_.pop_front();
  updates_.output_consumed += chunk.data.size();
  if (updates_.output_consumed >= kSmallPiece) notify_loop();
  notify_callers();
  return chunk;
}

bool OperationState::write(std::string_view bytes) {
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
  notify_loop();
  notify_callers();
  return true;
}

void OperationState::close_input() {
  const std::scoped_lock lock(mutex_);
  input_open_ = false;
  notify_loop();
  notify_callers();
  changed_.notify_all();
}

std::optional<ToolCall> OperationState::next_call() {
  std::unique_lock lock(mutex_);
  mark_awaited();
  called_.wait(lock, [&] { return holds(Event::called); });
  if (calls_.empty()) return std::nullopt;
  ToolCall call = std::move(calls_.front());
  calls_.pop_front();
  notify_callers();
  return call;
}

void OperationState::answer(ToolAnswer given) {
  const std::scoped_lock lock(mutex_);
  if (open_calls_.erase(given.id) == 0) return;
  answers_.push_back(std::move(given));
  notify_loop();
}

void OperationState::control(Control wanted) {
  const std::scoped_lock lock(mutex_);
  if (updates_.controls.size() < kMaxWaitingControls) updates_.controls.push_back(wanted);
  notify_loop();
}

void OperationState::cancel() {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  cancelled_ = true;
  notify_loop();
}

void OperationState::detach() {
  const std::scoped_lock lock(mutex_);
  detached_ = true;
}

bool OperationState::abandon() {
  const std::scoped_lock lock(mutex_);
  mark_awaited();
  on_change_ = nullptr;
  if (!detached_) cancelled_ = true;
  // Only detached work has its input ended, because a cancelled upload must not look complete.
  if (detached_) input_open_ = false;
  discards_output_ = true;
  for (const Chunk& chunk : output_) updates_.output_consumed += chunk.data.size();
  output_.clear();
  if (!detached_) calls_.clear();
  called_.notify_all();
  notify_loop();
  return detached_;
}

OperationState::CallerUpdates OperationState::take_updates(bool with_controls) {
  const std::scoped_lock lock(mutex_);
  if (with_controls) return std::exchange(updates_, {});
  return {.output_consumed = std::exchange(updates_.output_consumed, 0)};
}

std::optional<std::string> OperationState::take_input() {
  const std::scoped_lock lock(mutex_);
  if (input_.empty()) return input_open_ ? std::optional<std::string>("") : std::nullopt;
  std::string piece = std::move(input_.front());
  input_.pop_front();
  input_bytes_ -= piece.size();
  input_was_taken = true;
  notify_callers();
  changed_.notify_all();
  return piece;
}

void OperationState::queue_output(Chunk::Stream stream, std::string piece) {
  if (!output_.empty() && output_.back().stream == stream &&
      output_.back().data.size() < kSmallPiece) {
    output_.back().data += piece;
  } else if (!piece.empty()) {
    output_.push_back({stream, std::move(piece)});
  }
}

void OperationState::emit(Chunk::Stream stream, std::string_view bytes) {
  std::string piece(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (discards_output_) {
      updates_.output_consumed += piece.size();
      return notify_loop();
    }
    if (streaming.whole_characters) {
      std::string& held = unfinished_.at(stream == Chunk::Stream::out ? 0 : 1).data;
      piece.insert(0, held);
      held = piece.substr(piece.size() - unfinished_length(piece));
      piece.resize(piece.size() - held.size());
    }
    queue_output(stream, std::move(piece));
    notify_callers();
  }
  changed_.notify_all();
}

void OperationState::emit_call(ToolCall call) {
  std::unique_lock lock(mutex_);
  if (discards_output_ && !detached_) return;
  const auto untaken = std::ranges::find(calls_, call.id, &ToolCall::id);
  if (call.is_withdrawn && untaken != calls_.end()) {
    // The caller need never hear of a call that is withdrawn before it is taken.
    calls_.erase(untaken);
    open_calls_.erase(call.id);
    answers_.push_back({.id = call.id});
    notify_loop();
  } else if (!call.is_withdrawn || open_calls_.contains(call.id)) {
    open_calls_.insert(call.id);
    calls_.push_back(std::move(call));
  }
  notify_callers();
  if (waits_for_calls_) changed_.notify_all();
  lock.unlock();
  called_.notify_one();
}

std::vector<ToolAnswer> OperationState::take_answers() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(answers_, {});
}

void OperationState::finish(Result result) {
  {
    const std::scoped_lock lock(mutex_);
    for (Chunk& rest : unfinished_) queue_output(rest.stream, std::move(rest.data));
    if (share_) {
      for (const Chunk& unread : output_) share_->add(unread.data.size());
      share_->mark_finished();
    }
    result_ = std::move(result);
    input_.clear();
    calls_.clear();
    open_calls_.clear();
    answers_.clear();
    notify_callers();
  }
  called_.notify_all();
  changed_.notify_all();
}

}  // namespace sandhost::detail

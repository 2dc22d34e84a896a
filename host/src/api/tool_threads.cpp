#include "api/tool_threads.hpp"

#include <algorithm>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "job/tool_arguments.hpp"

namespace sandhost::detail {

void ToolThreads::start() {
  const std::scoped_lock lock(mutex_);
  if (!add_thread()) throw Error(ErrorCode::unavailable, "no thread could be started for tools");
}

bool ToolThreads::add_thread() {
  try {
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
  } catch (const std::system_error&) {
    return false;
  }
  ++threads_;
  return true;
}

void ToolThreads::stop_calls() {
  is_over_ = true;
  for (auto& [id, stop] : stops_) stop.request_stop();
}

void ToolThreads::stop_and_wait() {
  std::unique_lock lock(mutex_);
  stop_calls();
  has_ended_.wait(lock, [&] { return busy_threads_ == 0; });
}

void ToolThreads::serve() {
  while (const std::optional<ToolCall> call = operation_->next_call()) {
    std::unique_lock lock(mutex_);
    if (is_over_) break;
    std::stop_source stop = stops_[call->id];
    if (call->is_withdrawn) {
      stop.request_stop();
      continue;
    }
    // If there is no other thread, the next call only waits for this one.
    if (++busy_threads_ == threads_) add_thread();
    lock.unlock();
    ToolAnswer answer = perform(*call, stop.get_token());
    lock.lock();
    stops_.erase(call->id);
    --busy_threads_;
    has_ended_.notify_all();
    lock.unlock();
    operation_->answer(std::move(answer));
  }
  const std::scoped_lock lock(mutex_);
  stop_calls();
}

ToolAnswer ToolThreads::perform(const ToolCall& call, std::stop_token stop) const {
  const Tool& tool = *std::ranges::find(tools_, call.name, &Tool::name);
  try {
    return {call.id, tool.function(checked_arguments(tool, call.arguments), std::move(stop))};
  } catch (const BadToolArguments& error) {
    return {call.id, error.what(), "TypeError"};
  } catch (const std::exception& error) {
    return {call.id, error.what(), "ToolError"};
  } catch (...) {
    return {call.id, "the tool failed", "ToolError"};
  }
}

}  // namespace sandhost::detail

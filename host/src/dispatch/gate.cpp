#include "dispatch/gate.hpp"

#include <fmt/core.h>

#include "text/words.hpp"

namespace sandhost::detail {

Task<Gate::Pass> Gate::enter(Progress& progress, std::optional<Duration> patience) {
  progress.check_cancelled();
  if (free_ > 0) {
    --free_;
    co_return Pass(this);
  }
  if (queue_.size() >= queue_size_) {
    throw Error("QueueFull",
                fmt::format("the queue is full, with {} waiting; try again later, or raise "
                            "queue.size or queue.concurrency",
                            queue_.size()));
  }
  Waiter waiter{progress.waker};
  const auto place = queue_.insert(queue_.end(), &waiter);
  const auto deadline = patience ? Clock::now() + *patience : kNever;
  while (!waiter.admitted && !progress.cancelled() && Clock::now() < deadline) {
    co_await progress.waker->sleep_until(deadline);
  }
  Pass pass(waiter.admitted ? this : nullptr);
  if (!pass) queue_.erase(place);
  progress.check_cancelled();
  if (!pass) {
    throw Error("QueueFull", "the request waited in the queue for all of queue.timeout, " +
                                 describe_duration(patience.value_or(Duration())) +
                                 "; try again later, or raise queue.concurrency");
  }
  co_return std::move(pass);
}

void Gate::leave() {
  if (queue_.empty()) {
    ++free_;
    return;
  }
  queue_.front()->admitted = true;
  queue_.front()->waker->wake();
  queue_.pop_front();
}

}  // namespace sandhost::detail

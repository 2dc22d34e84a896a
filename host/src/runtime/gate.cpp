#include "runtime/gate.hpp"

#include <fmt/core.h>

#include "text/words.hpp"

namespace sandhost::detail {

Task<Gate::Pass> Gate::enter(Progress& progress, std::optional<Duration> patience,
                             uint64_t weight) {
  progress.check_cancelled();
  const Leave giving_back{weight};
  if (queue_.empty() && weight <= free_) {
    free_ -= weight;
    co_return Pass(this, giving_back);
  }
  if (queue_.size() >= queue_size_) {
    throw Error("QueueFull",
                fmt::format("the queue is full, with {} waiting; try again later, or raise "
                            "queue.size or {}",
                            queue_.size(), setting_));
  }
  Waiter waiter{progress.waker, weight};
  const auto place = queue_.insert(queue_.end(), &waiter);
  const auto deadline = patience ? Clock::now() + *patience : kNever;
  while (!waiter.admitted && !progress.cancelled() && Clock::now() < deadline) {
    co_await progress.waker->sleep_until(deadline);
  }
  Pass pass(waiter.admitted ? this : nullptr, giving_back);
  if (!pass) {
    queue_.erase(place);
    leave(0);  // Lighter ones may have been waiting behind it.
  }
  progress.check_cancelled();
  if (!pass) {
    throw Error("QueueFull", "the request waited in the queue for all of queue.timeout, " +
                                 describe_duration(patience.value_or(Duration())) +
                                 "; try again later, or raise " + setting_);
  }
  co_return std::move(pass);
}

void Gate::leave(uint64_t weight) {
  for (free_ += weight; !queue_.empty() && queue_.front()->weight <= free_; queue_.pop_front()) {
    free_ -= queue_.front()->weight;
    queue_.front()->admitted = true;
    queue_.front()->waker->wake();
  }
}

}  // namespace sandhost::detail

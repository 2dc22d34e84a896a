#include "runtime/gate.hpp"

#include <fmt/core.h>

#include "base/error_text.hpp"

namespace sandhost::detail {

Task<Gate::Pass> Gate::enter(OperationState& progress, std::optional<Duration> patience,
                             uint64_t weight, uint64_t quota) {
  progress.check_cancelled();
  const auto [place, is_new] = lanes_.try_emplace(progress.client_name());
  Lane& lane = place->second;
  if (is_new) lane.turn = ++turns_;
  lane.quota = quota;
  lane.leaves_reserve = progress.leaves_reserve();
  ++lane.visitors;
  // It weighs nothing until it is admitted.
  Pass pass(this, {place, 0});
  Waiter waiter{nullptr, weight};
  const auto in_queue = lane.queue.insert(lane.queue.end(), &waiter);
  ++waiting_;
  admit_waiters();
  const bool is_queued = waiter.fate == Waiter::Fate::waiting;
  if (is_queued && !progress.share().may_queue()) {
    lane.queue.erase(in_queue);
    --waiting_;
    throw too_many_queued_bytes();
  }
  std::optional<BufferBudget::Queued> queued;
  if (is_queued) queued.emplace(progress.share(), BufferBudget::Queued::For::place);
  if (is_queued && waiting_ > queue_size_) displace_one(lane);

  waiter.waker = progress.waker;
  const auto since = Clock::now();
  auto deadline = patience ? since + *patience : kNever;
  while (waiter.fate == Waiter::Fate::waiting && !progress.cancelled() && Clock::now() < deadline) {
    co_await progress.waker->sleep_until(deadline);
    // While the buffer budget is full, the places may be held by results that wait for room in it.
    if (Clock::now() >= deadline && deadline < since + BufferBudget::kLongestWait &&
        !progress.share().may_grow()) {
      deadline += patience.value_or(Duration());
    }
  }
  queued.reset();
  progress.queued += Clock::now() - since;
  if (waiter.fate == Waiter::Fate::admitted) pass.get_deleter().weight = weight;
  if (waiter.fate == Waiter::Fate::waiting) {
    lane.queue.erase(in_queue);
    --waiting_;
  }
  progress.check_cancelled();
  if (waiter.fate == Waiter::Fate::admitted) co_return std::move(pass);

  const std::string width = lane.held >= quota ? "this client's concurrency" : setting_;
  if (waiter.fate == Waiter::Fate::displaced) {
    throw Error("QueueFull", fmt::format("the queue is full, with {} waiting; try again later, or "
                                         "raise queue.size or {}",
                                         queue_size_, width));
  }
  throw Error("QueueFull", "the request waited in the queue for all of queue.timeout, " +
                               describe_duration(patience.value_or(Duration())) +
                               "; try again later, or raise " + width);
}

void Gate::resize(uint64_t width, size_t queue_size) {
  width_ = width;
  queue_size_ = queue_size;
  admit_waiters();
}

bool Gate::must_leave_reserve(const Lane& lane, uint64_t weight) const {
  return lane.leaves_reserve && lane.held > 0 &&
         held_ + weight + reserved_part(width_, weight) > width_;
}

void Gate::admit_waiters() {
  while (waiting_ > 0) {
    Lane* next = nullptr;
    for (auto& [client, lane] : lanes_) {
      if (lane.queue.empty() || lane.held >= lane.quota) continue;
      if (must_leave_reserve(lane, lane.queue.front()->weight)) continue;
      if (!next || std::tie(lane.held, lane.turn) < std::tie(next->held, next->turn)) next = &lane;
    }
    if (!next || held_ + next->queue.front()->weight > width_) return;
    Waiter& waiter = *next->queue.front();
    next->queue.pop_front();
    --waiting_;
    next->turn = ++turns_;
    next->held += waiter.weight;
    held_ += waiter.weight;
    waiter.settle(Waiter::Fate::admitted);
  }
}

void Gate::displace_one(Lane& newcomer) {
  Lane* longest = &newcomer;
  for (auto& [client, lane] : lanes_) {
    if (lane.queue.size() > longest->queue.size()) longest = &lane;
  }
  longest->queue.back()->settle(Waiter::Fate::displaced);
  longest->queue.pop_back();
  --waiting_;
}

void Gate::leave(Lanes::iterator lane, uint64_t weight) {
  held_ -= weight;
  lane->second.held -= weight;
  if (--lane->second.visitors == 0) lanes_.erase(lane);
  admit_waiters();
}

}  // namespace sandhost::detail

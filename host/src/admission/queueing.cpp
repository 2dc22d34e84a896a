#include "admission/queueing.hpp"

#include <fmt/core.h>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

using TicketState = FairSemaphore::Ticket::State;

// Thousands of operations may be waiting to start, so they poll less often than a paused transfer.
constexpr auto kRoomPollInterval = 5 * BufferBudget::kPollInterval;

// Accounts for one stay in a queue.
class QueueStay {
 public:
  // Throws Error if the client already has too many bytes of requests in queues.
  QueueStay(OperationState& operation, BufferBudget::Queued::For what,
            QueueEntry entry = QueueEntry::refusable)
      : operation_(operation) {
    if (entry == QueueEntry::refusable && !operation.share().may_queue()) {
      throw Error(ErrorCode::queue_full,
                  "this client's waiting requests already fill buffer_budget; try again later, or "
                  "raise that");
    }
    in_budget_.emplace(operation.share(), what);
  }
  QueueStay(const QueueStay&) = delete;
  QueueStay& operator=(const QueueStay&) = delete;
  ~QueueStay() { operation_.queued += Clock::now() - since; }

  const Clock::time_point since = Clock::now();

 private:
  OperationState& operation_;
  std::optional<BufferBudget::Queued> in_budget_;
};

Task<> wait_for_grant(FairSemaphore::Ticket& ticket, OperationState& operation,
                      std::optional<Duration> timeout, QueueEntry entry) {
  const QueueStay stay(operation, BufferBudget::Queued::For::permit, entry);
  ticket.start_waiting(*operation.waker);
  auto deadline = timeout ? stay.since + *timeout : kNever;
  while (ticket.state() == TicketState::waiting && !operation.cancelled() &&
         Clock::now() < deadline) {
    co_await operation.waker->sleep_until(deadline);
    // While the buffer budget is full, the permits may be held by results that are waiting for room
    // in it. The timeout is not meant for that delay, so it is extended.
    if (Clock::now() >= deadline && deadline < stay.since + BufferBudget::kLongestWait &&
        !operation.share().may_grow()) {
      deadline += timeout.value_or(Duration());
    }
  }
}

const char* limit_reached(const FairSemaphore& semaphore, bool is_at_quota) {
  return is_at_quota ? "this client's concurrency" : semaphore.setting();
}

}  // namespace

Error queue_is_full(const FairSemaphore& semaphore, const FairSemaphore::Displacement& why) {
  return {
      ErrorCode::queue_full,
      fmt::format("the queue is full, with {} waiting; try again later, or raise queue.size or {}",
                  why.queue_size, limit_reached(semaphore, why.is_at_quota))};
}

Task<FairSemaphore::Permit> acquire_permit(FairSemaphore& semaphore, OperationState& operation,
                                           std::optional<Duration> timeout, uint64_t weight,
                                           uint64_t quota, QueueEntry entry) {
  operation.check_cancelled();
  FairSemaphore::Ticket ticket(
      semaphore, {operation.client_name(), weight, quota, operation.leaves_reserve()});
  if (ticket.state() == TicketState::waiting)
    co_await wait_for_grant(ticket, operation, timeout, entry);
  operation.check_cancelled();
  if (ticket.state() == TicketState::granted) co_return ticket.take_permit();

  if (ticket.state() == TicketState::displaced) {
    throw queue_is_full(semaphore, {semaphore.queue_size(), ticket.is_at_quota()});
  }
  throw Error(ErrorCode::queue_full,
              fmt::format("the request waited in the queue for all of queue.timeout, {}; try again "
                          "later, or raise {}",
                          describe_duration(timeout.value_or(Duration())),
                          limit_reached(semaphore, ticket.is_at_quota())));
}

Task<> wait_for_buffer_room(OperationState& operation, Clock::time_point deadline) {
  const QueueStay stay(operation, BufferBudget::Queued::For::room);
  while (!operation.share().may_start() && !operation.cancelled() && Clock::now() < deadline) {
    co_await operation.waker->sleep_until(Clock::now() + kRoomPollInterval);
  }
  operation.check_cancelled();
  if (Clock::now() < deadline) co_return;
  throw Error(ErrorCode::queue_full,
              "results that nobody has collected fill buffer_budget; collect them, or raise it");
}

}  // namespace sandhost::detail

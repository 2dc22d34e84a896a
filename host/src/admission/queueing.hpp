// The two ways in which an operation waits in a queue. Both count its request against the buffer
// budget while it waits, and add the wait to its `queued` time.
#pragma once

#include <optional>

#include "admission/fair_semaphore.hpp"
#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Says whether an operation may be turned away because its client has too many bytes in queues.
enum class QueueEntry : uint8_t { refusable, admitted };

// Waits for `weight` of `semaphore`, for at most `timeout` if one is given. `quota` is the most
// that the operation's client may hold. Throws Error if the queue is full, the wait is too long, or
// the operation is cancelled.
Task<FairSemaphore::Permit> acquire_permit(FairSemaphore& semaphore, OperationState& operation,
                                           std::optional<Duration> timeout = std::nullopt,
                                           uint64_t weight = 1, uint64_t quota = UINT64_MAX,
                                           QueueEntry entry = QueueEntry::refusable);

// Returns the error for a request that has found no place in the queue of `semaphore`.
Error queue_is_full(const FairSemaphore& semaphore, const FairSemaphore::Displacement& why);

// Waits until the buffer budget lets the operation start. Throws Error as acquire_permit does.
Task<> wait_for_buffer_room(OperationState& operation, Clock::time_point deadline);

}  // namespace sandhost::detail

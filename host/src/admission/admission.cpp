#include "admission/admission.hpp"

#include "admission/queueing.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {

void Admission::configure(const Config& config) {
  queue_timeout_ = config.queue.timeout;
  for (FairSemaphore* semaphore : {&foreground_, &background_, &awaited_}) {
    semaphore->resize(config.queue.concurrency, config.queue.size);
  }
  max_downloads_ = config.buffer_budget / protocol::kWindowBytes;
  // Each session bounds its own operations, so this queue needs no limit.
  downloads_.resize(max_downloads_, SIZE_MAX);
}

Task<FairSemaphore::Permit> Admission::acquire(WorkKind kind, OperationState& operation) {
  if (kind == WorkKind::download) {
    return acquire_permit(downloads_, operation, BufferBudget::kLongestWait);
  }
  if (kind == WorkKind::streamed_download) {
    return acquire_permit(streamed_downloads_, operation, BufferBudget::kLongestWait, 1,
                          operation.client ? max_downloads_ : UINT64_MAX);
  }
  FairSemaphore& semaphore = kind == WorkKind::foreground   ? foreground_
                             : kind == WorkKind::background ? background_
                                                            : awaited_;
  return acquire_permit(semaphore, operation, queue_timeout_, 1,
                        operation.client ? operation.client->concurrency : UINT64_MAX);
}

std::optional<Error> Admission::foresee_refusal(const Client* client) const {
  FairSemaphore::Demand demand;
  if (client) demand = {client->name, 1, client->concurrency, !client->is_only_client};
  const auto why = foreground_.would_displace(demand);
  return why ? std::optional(queue_is_full(foreground_, *why)) : std::nullopt;
}

Task<FairSemaphore::Permit> Admission::admit(WorkKind kind, OperationState& operation) {
  const auto deadline = Clock::now() + BufferBudget::kLongestWait;
  for (;;) {
    FairSemaphore::Permit permit = co_await acquire(kind, operation);
    if (operation.share().may_start()) co_return std::move(permit);
    // The permit goes back during the wait, since another action may be able to use it.
    permit.reset();
    co_await wait_for_buffer_room(operation, deadline);
  }
}

}  // namespace sandhost::detail

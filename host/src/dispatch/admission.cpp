#include "dispatch/admission.hpp"

namespace sandhost::detail {
namespace {

// Thousands may wait to start, so they ask less often than a paused transfer does.
constexpr auto kRoomPollInterval = 5 * BufferBudget::kPollInterval;

Task<> wait_for_room(OperationState& progress, Clock::time_point deadline) {
  if (!progress.share().may_queue()) throw too_many_queued_bytes();
  const BufferBudget::Queued queued(progress.share(), BufferBudget::Queued::For::room);
  const auto since = Clock::now();
  while (!progress.share().may_start() && !progress.cancelled() && Clock::now() < deadline) {
    co_await progress.waker->sleep_until(Clock::now() + kRoomPollInterval);
  }
  progress.queued += Clock::now() - since;
  progress.check_cancelled();
  if (Clock::now() < deadline) co_return;
  throw Error("QueueFull",
              "results that nobody has collected fill buffer_budget; collect them, or raise it");
}

}  // namespace

void Admission::configure(const Config& config) {
  queue_timeout_ = config.queue.timeout;
  for (Gate* gate : {&foreground_, &background_, &awaited_}) {
    gate->resize(config.queue.concurrency, config.queue.size);
  }
  most_downloads_ = config.buffer_budget / protocol::kWindowBytes;
  // Each session bounds its own operations, so this queue needs no size.
  downloads_.resize(most_downloads_, SIZE_MAX);
}

Task<Gate::Pass> Admission::take_place(Kind kind, OperationState& progress) {
  if (kind == Kind::download) return downloads_.enter(progress, BufferBudget::kLongestWait);
  if (kind == Kind::streamed_download) {
    return streamed_downloads_.enter(progress, BufferBudget::kLongestWait, 1,
                                     progress.client ? most_downloads_ : UINT64_MAX);
  }
  Gate& gate = kind == Kind::foreground   ? foreground_
               : kind == Kind::background ? background_
                                          : awaited_;
  return gate.enter(progress, queue_timeout_, 1,
                    progress.client ? progress.client->concurrency : UINT64_MAX);
}

Task<Gate::Pass> Admission::admit(Kind kind, OperationState& progress) {
  const auto deadline = Clock::now() + BufferBudget::kLongestWait;
  for (;;) {
    Gate::Pass pass = co_await take_place(kind, progress);
    if (progress.share().may_start()) co_return std::move(pass);
    // The place goes back, since another action may be able to use it.
    pass.reset();
    co_await wait_for_room(progress, deadline);
  }
}

}  // namespace sandhost::detail

#include "dispatch/admission.hpp"

namespace sandhost::detail {

void Admission::configure(const Config& config) {
  queue_timeout_ = config.queue.timeout;
  foreground_.resize(config.queue.concurrency, config.queue.size);
  background_.resize(config.queue.concurrency, config.queue.size);
  // Each session bounds its own operations, so this queue needs no size.
  downloads_.resize(config.buffer_budget / protocol::kWindowBytes, SIZE_MAX);
}

Task<Gate::Pass> Admission::admit(Kind kind, Progress& progress) {
  Gate::Pass pass;
  if (kind == Kind::download) {
    pass = co_await downloads_.enter(progress, BufferBudget::kLongestWait);
  } else {
    Gate& gate = kind == Kind::background ? background_ : foreground_;
    const uint64_t quota = progress.client ? progress.client->concurrency : UINT64_MAX;
    pass = co_await gate.enter(progress, queue_timeout_, 1, quota);
  }
  for (auto now = Clock::now(), deadline = now + BufferBudget::kLongestWait;
       !progress.share().may_start();) {
    if (now >= deadline) {
      throw Error(
          "QueueFull",
          "results that nobody has collected fill buffer_budget; collect them, or raise it");
    }
    co_await progress.waker->sleep_until(now + BufferBudget::kPollInterval);
    const auto slept_at = std::exchange(now, Clock::now());
    progress.queued += now - slept_at;
    progress.check_cancelled();
  }
  co_return std::move(pass);
}

}  // namespace sandhost::detail

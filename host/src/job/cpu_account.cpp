#include "job/cpu_account.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "protocol/protocol.hpp"

namespace sandhost::detail {
namespace {

using namespace std::chrono_literals;

// A long computation keeps others from starting for no longer than this.
constexpr auto kLongestTurn = 2s;
// A starved job's next report may be this far off, and must not come too late to count.
constexpr auto kReportDelay = 300ms;
// A busy job's guest that says nothing for this long is taken to have hung.
constexpr auto kLongestSilence = 15s;
// A job lasts at most this many times its timeout, and at most this much longer.
constexpr int kLongestStretch = 64;
constexpr Duration kLongestExtension = 1h;

}  // namespace

CpuAccount::CpuAccount(const GuestJob& job, CpuQueue* queue, FairSemaphore::Permit turn)
    : queue_(queue),
      turn_(std::move(turn)),
      share_(std::min(job.cpu.millicpus, queue ? queue->cpus() * 1000 : UINT32_MAX)),
      longest_extension_(
          std::min(job.timeout.value_or(0s) * (kLongestStretch - 1), kLongestExtension)) {}

void CpuAccount::take(const protocol::CpuReport& report) {
  const auto now = Clock::now();
  const Clock::duration interval = now - std::exchange(reported_at_, now);
  const auto elapsed = static_cast<uint64_t>((now - began_) / 1ms);
  const Duration preparation =
      std::min(Duration(std::min(report.preparing_ms, elapsed)), protocol::kLongestPreparation);
  is_preparing_ = preparation > preparation_;
  preparation_ = preparation;
  running_ = std::max<Clock::duration>(running_, Duration(std::min(report.running_ms, elapsed)));
  if (queue_ && demand_ > 0 && report.is_busy && !is_preparing_) {
    estimate_ += std::chrono::duration_cast<Clock::duration>(interval * queue_->shortfall());
  }
  const Duration reported(std::min(report.waited_ms, elapsed));
  const Clock::duration waited = std::max<Clock::duration>({waited_, reported, estimate_});
  is_starved_ = report.is_busy && waited - waited_ > interval / 2;
  waited_ = waited;
  is_busy_ = report.is_busy;
  set_demand(report.is_busy ? std::min<int64_t>(std::max(report.millicpus, 1000U), share_) : 0);
  if (!report.is_busy) turn_.reset();
}

Clock::time_point CpuAccount::expire_turn() {
  if (Clock::now() >= began_ + kLongestTurn) turn_.reset();
  return turn_ ? began_ + kLongestTurn : kNever;
}

Clock::time_point CpuAccount::deadline(Clock::time_point due) const {
  const Clock::duration delay = is_starved_ || is_preparing_ ? kReportDelay : 0ms;
  due += preparation_;
  Clock::time_point stop = due + waited_ + delay;
  // Load can starve the guest as well, so a report that is overdue is waited for.
  if (is_busy_ && stop > reported_at_ + kReportDelay)
    stop = std::max(stop, reported_at_ + kLongestSilence);
  return std::min(stop, due + longest_extension_);
}

void CpuAccount::set_demand(int64_t millicpus) {
  const int64_t change = millicpus - std::exchange(demand_, millicpus);
  if (queue_) queue_->add_demand(change);
}

}  // namespace sandhost::detail

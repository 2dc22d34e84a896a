#include "jobs/cpu_monitor.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

#include "protocol/codec.hpp"

namespace sandhost::guest {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;

constexpr milliseconds kShortestSampleInterval{4};
constexpr milliseconds kLongestSampleInterval{100};
// The host allows for a report being this far off.
constexpr milliseconds kLongestReportGap{250};
constexpr milliseconds kUnreportedSampleInterval{1000};
// Sampling takes at most this fraction of the time, however many processes there are.
constexpr int kSamplingShare = 20;

// The wall clock would count the time for which load has kept the guest itself waiting.
nanoseconds own_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

}  // namespace

void CpuMonitor::start(Work work) {
  const auto now = Clock::now();
  if (std::exchange(work_, work) == Work::preparing) {
    preparation_ = now - began_;
    if (preparation_ >= kShortestSampleInterval) report(true);
    // The waits so far are part of the preparation.
    waits_ = CpuWaits(terms_.millicpus);
  }
  used_ns_ = 0;
  sampled_at_ = now;
  milliseconds wait = kShortestSampleInterval * slowdown_;
  if (terms_.time_limit_ms > 0) wait = std::min(wait, milliseconds(terms_.time_limit_ms));
  due_ = now + std::max(wait, kShortestSampleInterval);
  if (terms_.timeout_ms == 0) return;
  constexpr Clock::duration kLongest = protocol::kLongestPreparation;
  const Clock::duration allowance =
      work == Work::preparing ? kLongest : std::min(preparation_, kLongest);
  timeout_at_ = began_ + allowance + milliseconds(terms_.timeout_ms);
}

bool CpuMonitor::step(const ProcessHandle& process) {
  const auto now = Clock::now();
  if (now >= timeout_at_) {
    timeout_at_ = kNever;
    return true;
  }
  if (now < due_) return false;
  const nanoseconds own_time = own_cpu_time();
  const UsageMeter& usage = process.sample_usage();
  const nanoseconds elapsed = now - std::exchange(sampled_at_, now);
  const uint64_t used = usage.cpu_ns() - std::exchange(used_ns_, usage.cpu_ns());
  if (work_ == Work::preparing) {
    preparation_ = now - began_;
    report(true);
  } else if (terms_.wants_reports) {
    running_ += std::min(nanoseconds(used), elapsed);
    waits_.sample(usage.processes(), used, static_cast<uint64_t>(elapsed.count()));
    if (waits_.is_busy() || was_busy_) report(waits_.is_busy());
  }

  Clock::duration interval = std::min<Clock::duration>(
      (now - began_) / 2,
      terms_.wants_reports ? kLongestSampleInterval : kUnreportedSampleInterval);
  const bool is_limited = work_ == Work::code && terms_.time_limit_ms > 0;
  const nanoseconds left = milliseconds(terms_.time_limit_ms) - nanoseconds(used_ns_);
  if (is_limited && left < interval * terms_.millicpus / 1000)
    interval = left * 1000 / terms_.millicpus;
  const Clock::duration cost = std::min<Clock::duration>(
      (own_cpu_time() - own_time) * kSamplingShare,
      terms_.wants_reports ? kLongestReportGap : kUnreportedSampleInterval);
  due_ = now + std::max<Clock::duration>({interval, kShortestSampleInterval, cost});
  return is_limited && left < nanoseconds();
}

void CpuMonitor::report(bool is_busy) {
  was_busy_ = is_busy;
  const auto preparing_ms = static_cast<uint64_t>(preparation_ / milliseconds(1));
  const uint64_t waited_ms = work_ == Work::preparing ? 0 : waits_.lost_ms();
  const auto running_ms = static_cast<uint64_t>(running_ / milliseconds(1));
  channel_.send(Type::cpu_report,
                protocol::encode(protocol::CpuReport{is_busy, waited_ms, preparing_ms,
                                                     waits_.wanted_millicpus(), running_ms}));
}

void CpuMonitor::record(const ProcessHandle& process, protocol::Outcome& outcome) const {
  outcome.elapsed_ms = static_cast<uint32_t>((Clock::now() - began_) / milliseconds(1));
  if (work_ != Work::code) return;
  const UsageMeter& usage = process.sample_usage();
  outcome.cpu_microseconds = usage.cpu_ns() / 1000;
  outcome.peak_memory_bytes = usage.peak_bytes();
}

}  // namespace sandhost::guest

#include "runtime/bulk_pacer.hpp"

#include <algorithm>
#include <utility>

namespace sandhost::detail {
namespace {

// A call is quick if it ends within this time.
constexpr Clock::duration kQuickCall = 10ms;
// Flows stay paced for this long after a quick call, in case another follows.
constexpr Clock::duration kLinger = 50ms;
// A slice that is due waits at most this long for the calls that have just begun.
constexpr Clock::duration kLongestHold = 2ms;
// A flow is not bulk until it has moved this much.
constexpr size_t kFreeBytes = size_t{1} << 20;
constexpr size_t kSliceBytes = size_t{256} << 10;
// A slice is due this often on one CPU, and proportionally more often on several. Moving one
// through a server to a Python client takes about a third of this time.
constexpr Clock::duration kSliceInterval = 4ms;

}  // namespace

BulkPacer::Call::Call(BulkPacer& pacer, Owner owner)
    : pacer_(pacer),
      owner_(owner),
      began_(pacer.loop_.now()),
      entry_(pacer.calls_.insert(pacer.calls_.begin(), this)) {
  pacer_.schedule_slice();
}

BulkPacer::Call::~Call() {
  pacer_.calls_.erase(entry_);
  if (const auto now = pacer_.loop_.now(); now - began_ <= kQuickCall) {
    auto& [last, last_of_others] = pacer_.quick_calls_;
    if (last.owner != owner_) last_of_others = last;
    last = {owner_, now + kLinger};
  }
  pacer_.schedule_slice();
}

BulkPacer::Flow::Flow(BulkPacer& pacer, Owner owner, Callback resume)
    : pacer_(pacer), owner_(owner), resume_(std::move(resume)), allowance_(kFreeBytes) {}

BulkPacer::Flow::~Flow() {
  if (is_waiting_) pacer_.waiting_.remove(this);
}

size_t BulkPacer::Flow::take(size_t wanted) {
  if (is_waiting_) return 0;
  const size_t allowed = std::min(wanted, allowance_);
  allowance_ -= allowed;
  if (allowed == wanted || !pacer_.must_pace(owner_)) return wanted;
  if (allowed > 0) return allowed;
  is_waiting_ = true;
  if (pacer_.waiting_.empty()) pacer_.slice_due_ = std::max(pacer_.slice_due_, pacer_.loop_.now());
  pacer_.waiting_.push_back(this);
  pacer_.schedule_slice();
  return 0;
}

BulkPacer::BulkPacer(Loop& loop, unsigned cpus)
    : loop_(loop), interval_(kSliceInterval / cpus), timer_(loop, [this] { give_slice(); }) {}

bool BulkPacer::must_pace(Owner owner) const {
  const auto now = loop_.now();
  // A call that has only just begun may well turn out to be quick.
  const Call* newest = calls_.empty() ? nullptr : calls_.front();
  if (newest && newest->owner_ != owner && now < newest->began_ + kLongestHold) return true;
  return std::ranges::any_of(quick_calls_, [&](const QuickCall& call) {
    return call.owner != owner && now < call.lingers_until;
  });
}

void BulkPacer::schedule_slice() {
  if (waiting_.empty()) return timer_.cancel();
  const auto held_until =
      calls_.empty() ? slice_due_ : std::min(calls_.front()->began_, slice_due_) + kLongestHold;
  timer_.set(std::max(slice_due_, held_until));
}

void BulkPacer::give_slice() {
  if (waiting_.empty()) return;
  Flow& flow = *waiting_.front();
  waiting_.pop_front();
  flow.is_waiting_ = false;
  flow.allowance_ = kSliceBytes;
  slice_due_ = loop_.now() + interval_;
  flow.resume_();
  schedule_slice();
}

}  // namespace sandhost::detail

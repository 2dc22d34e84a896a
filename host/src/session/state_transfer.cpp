#include "session/state_transfer.hpp"

#include <algorithm>

#include "job/collector.hpp"

namespace sandhost::detail {
namespace {

// Code in the sandbox can keep its guest busy, or make it send data slowly, for only so long.
constexpr Duration kLongestWithoutProgress = 10min;
constexpr Duration kLongestTransfer = 1h;
// A busy guest says so every second.
constexpr Duration kShortestSilence = 10s;

}  // namespace

StateTransfer::StateTransfer(RunningSandbox& sandbox, CancelScope& scope, Type job,
                             std::string_view payload, Callback on_cut)
    : sandbox_(sandbox),
      scope_(scope),
      on_cut_(std::move(on_cut)),
      channel_(sandbox.link(), *scope.waker, job, payload,
               [this](const protocol::Frame& frame) { take(frame); }) {}

void StateTransfer::take(const protocol::Frame& frame) {
  last_heard_ = Clock::now();
  if (frame.type == Type::out) {
    if (output_.size() + frame.payload.size() > protocol::kMaxUnacknowledgedBytes)
      throw protocol::ProtocolError("more data than the window");
    output_ += frame.payload;
    scope_.waker->wake();
  } else if (frame.type == Type::warning) {
    keep_warning(warnings, frame.payload);
  } else if (frame.type == Type::cut) {
    if (on_cut_) std::exchange(on_cut_, nullptr)();
  } else if (frame.type != Type::busy) {
    throw protocol::ProtocolError("an unexpected frame");
  }
}

void StateTransfer::check_outcome() const {
  if (!channel_.outcome) {
    throw Error(ErrorCode::unavailable, "the sandbox was lost: " + sandbox_.link().why_closed());
  }
  if (channel_.outcome->ending == protocol::EndReason::finished) return;
  throw Error(ErrorCode::refused, shortfall());
}

std::string StateTransfer::shortfall() const {
  return channel_.outcome ? channel_.outcome->error_message.substr(0, 2 * protocol::kMaxPathBytes)
                          : "";
}

// The guest is not blamed for the time in which its stream is broken.
Task<> StateTransfer::wait() {
  scope_.check_cancelled();
  const GuestLink& link = sandbox_.link();
  const auto now = Clock::now();
  const auto silent_since =
      link.is_broken() ? now : std::max({last_heard_, last_progress_, link.attached_at()});
  const auto deadline =
      std::min({silent_since + std::max(sandbox_.backend.start_timeout, kShortestSilence),
                last_progress_ + kLongestWithoutProgress, began_ + kLongestTransfer});
  if (now >= deadline) throw Error(ErrorCode::unavailable, "the sandbox did not answer in time");
  co_await scope_.waker->sleep_until(deadline);
}

Task<std::string> StateTransfer::read() {
  last_progress_ = Clock::now();
  while (output_.empty() && !channel_.is_over()) co_await wait();
  scope_.check_cancelled();
  if (output_.empty()) check_outcome();
  channel_.acknowledge(output_.size());
  co_return std::exchange(output_, {});
}

Task<> StateTransfer::write(std::string_view bytes) {
  last_progress_ = Clock::now();
  while (!channel_.is_over()) {
    scope_.check_cancelled();
    const size_t sent = channel_.send_input(bytes);
    bytes.remove_prefix(sent);
    if (bytes.empty()) co_return;
    if (sent > 0) last_progress_ = Clock::now();
    co_await wait();
  }
  check_outcome();
  throw Error(ErrorCode::unavailable, "the guest ended the job early");
}

}  // namespace sandhost::detail

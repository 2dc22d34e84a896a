// Lets a coroutine on the loop learn that its work is not wanted any more.
#pragma once

#include <sandhost/result.hpp>

#include <atomic>
#include <memory>

#include "runtime/wait_group.hpp"

namespace sandhost::detail {

// The cancellation state of one coroutine and of everything that it awaits. A function that takes a
// scope sleeps on the scope's waker, and checks for cancellation each time that it wakes.
class CancelScope {
 public:
  bool cancelled() const { return cancelled_; }
  // Throws Error with ErrorCode::cancelled if the scope has been cancelled.
  void check_cancelled() const {
    if (cancelled_) throw Error(ErrorCode::cancelled, cancel_reason);
  }
  // Returns a membership of `cleanup`, or an empty one if the scope has no such group.
  WaitGroup::Member join_cleanup() const { return cleanup ? cleanup->join() : WaitGroup::Member(); }

  // The message of the error that reports a cancellation.
  const char* cancel_reason = "the caller cancelled it";
  // The waker on which the coroutine sleeps. It is null when no coroutine is running.
  Waker* waker = nullptr;
  // If set, each sandbox and abandoned plugin call of this scope is a member until it is gone.
  std::shared_ptr<WaitGroup> cleanup;

 protected:
  std::atomic<bool> cancelled_ = false;
};

// The scope of work that has no Operation, such as refilling a pool. Use it only on the loop.
class BackgroundScope : public CancelScope {
 public:
  explicit BackgroundScope(Loop& loop) : own_waker_(loop) { waker = &own_waker_; }

  // Cancels the work and wakes its coroutine. `reason` must be a string literal.
  void cancel(const char* reason) {
    cancel_reason = reason;
    cancelled_ = true;
    own_waker_.wake();
  }

 private:
  Waker own_waker_;
};

}  // namespace sandhost::detail

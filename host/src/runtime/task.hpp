// Coroutines that run on the event loop: Task, and the Waker on which a task sleeps.
//
// GCC 12 destroys some temporaries twice when they share a statement with co_await. To avoid that,
// store any aggregate or lambda in a named variable, and await in a separate statement.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "runtime/loop.hpp"

namespace sandhost::detail {

// Holds the value that a Task returns.
template <class T>
struct TaskResult {
  void return_value(T given) { value.emplace(std::move(given)); }
  T take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<T> value;
};

template <>
struct TaskResult<void> {
  void return_void() {}
  void take() {}
};

// A coroutine that starts when it is awaited, and gives its awaiter a T or an exception. The Task
// owns the coroutine's frame. Arguments that are references must live until the await ends.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : TaskResult<T> {  // NOLINT(readability-identifier-naming)
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };
    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { failure = std::current_exception(); }

    std::coroutine_handle<> caller;
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() {
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return handle_.promise().take();
  }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// Lets one coroutine at a time sleep until it is woken or a deadline passes. A wake means only that
// something may have changed, so the sleeper must check its condition in a loop.
class Waker {
 public:
  explicit Waker(Loop& loop) : loop_(loop), timer_(loop, [this] { wake(); }) {}

  // Resumes the sleeper on a later turn of the loop. Does nothing if no coroutine is asleep.
  void wake() {
    if (!sleeper_) return;
    timer_.cancel();
    loop_.post([sleeper = std::exchange(sleeper_, {})] { sleeper.resume(); });
  }

  struct Sleep : std::suspend_always {
    void await_suspend(std::coroutine_handle<> sleeper) const {
      waker->sleeper_ = sleeper;
      waker->timer_.set(deadline);
    }
    Waker* waker;
    Clock::time_point deadline;
  };
  // Await the result to sleep until `wake` is called or `deadline` passes.
  Sleep sleep_until(Clock::time_point deadline) { return {{}, this, deadline}; }

  struct Yield : std::suspend_always {
    void await_suspend(std::coroutine_handle<> sleeper) const {
      waker->sleeper_ = sleeper;
      waker->wake();
    }
    Waker* waker;
  };
  // Await the result to go on after the loop's other ready work.
  Yield yield() { return {{}, this}; }

 private:
  Loop& loop_;
  Timer timer_;
  std::coroutine_handle<> sleeper_;
};

}  // namespace sandhost::detail

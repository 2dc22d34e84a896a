// Asynchronous calls for Boost.Asio, with any completion token:
//
//   sandhost::Result result = co_await sandhost::async_run(executor, host, request, use_awaitable);
//
// Each call waits on the caller's executor, blocks no thread and holds no fd.
#pragma once

#include <sandhost/host.hpp>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/compose.hpp>
#include <boost/asio/steady_timer.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace sandhost {
namespace detail {

// Turns an operation's event into an Asio wait. A timer does this without an fd: the timer never
// expires by itself, and the host's thread makes it expire.
class EventWaiter {
 public:
  explicit EventWaiter(const boost::asio::any_io_executor& executor) : timer_(executor) {}

  template <class Handler>
  void async_wait(const Operation& operation, Operation::Event event, Handler&& handler) {
    subscription_.reset();
    set_expiry(Timer::time_point::max());
    subscription_ = operation.when(event, [this] { set_expiry(Timer::time_point()); });
    const std::scoped_lock lock(mutex_);
    timer_.async_wait(std::forward<Handler>(handler));
  }

 private:
  using Timer = boost::asio::steady_timer;

  void set_expiry(Timer::time_point time) {
    const std::scoped_lock lock(mutex_);
    timer_.expires_at(time);
  }

  std::mutex mutex_;
  Timer timer_;
  // The subscription is last, so that its callback is gone before the timer is.
  std::shared_ptr<void> subscription_;
};

// Waits for an event, then completes with what `finish` returns. A cancelled wait completes at once
// with `if_cancelled`. If there is no such value, it cancels the operation and goes on waiting.
template <class Value, class Handle, class Finish, class Token>
auto when(const boost::asio::any_io_executor& executor, Handle operation, Operation::Event event,
          Finish finish, std::optional<Value> if_cancelled, Token&& token) {
  return boost::asio::async_compose<Token, void(Value)>(
      [executor, operation = std::move(operation), event, finish = std::move(finish),
       if_cancelled = std::move(if_cancelled), waiter = std::shared_ptr<EventWaiter>()](
          auto& self, boost::system::error_code /*aborted*/ = {}) mutable {
        Operation& started = operation();
        const bool is_cancelled = !!self.get_cancellation_state().cancelled();
        if (!waiter) {
          self.reset_cancellation_state(boost::asio::enable_total_cancellation());
          waiter = std::make_shared<EventWaiter>(executor);
        } else if (is_cancelled && if_cancelled) {
          return self.complete(std::move(*if_cancelled));
        } else if (started.wait_for(event, Duration::zero())) {
          return self.complete(finish(started));
        } else if (is_cancelled) {
          started.cancel();
        }
        // The copy keeps the waiter alive if another thread completes the wait at once.
        std::shared_ptr<EventWaiter>(waiter)->async_wait(started, event, std::move(self));
      },
      token, executor);
}

// Returns a handle for when() that does not own the operation.
inline auto borrow(Operation& operation) {
  return [&operation]() -> Operation& { return operation; };
}

}  // namespace detail

// Starts an action and completes with its Result. `runner` is a Host or a Session, and must outlive
// the call. Cancelling the call cancels the action.
template <class Runner, class Token>
auto async_run(const boost::asio::any_io_executor& executor, const Runner& runner, Action action,
               Token&& token) {
  auto start_once = [&runner, action = std::move(action),
                     started = std::optional<Operation>()]() mutable -> Operation& {
    if (!started) started.emplace(runner.start(std::move(action)));
    return *started;
  };
  return detail::when<Result>(
      executor, std::move(start_once), Operation::Event::finished,
      [](Operation& finished) { return std::move(finished).wait(); }, std::nullopt,
      std::forward<Token>(token));
}

// The calls below borrow `operation`, which must outlive them.

// Completes with a copy of the operation's Result. Cancelling the call cancels the operation.
template <class Token>
auto async_wait(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::when<Result>(
      executor, detail::borrow(operation), Operation::Event::finished,
      [](Operation& finished) { return finished.wait(); }, std::nullopt,
      std::forward<Token>(token));
}

// Completes with the next Chunk, or with nothing after the last. A cancelled read takes no output
// and leaves the operation running: it completes with an empty Chunk, which no other read gives.
template <class Token>
auto async_read(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::when<std::optional<Chunk>>(
      executor, detail::borrow(operation), Operation::Event::readable,
      [](Operation& readable) { return readable.read(); },
      std::optional<std::optional<Chunk>>(std::in_place, Chunk()), std::forward<Token>(token));
}

// Writes to the operation's input, and completes with whether the bytes were taken. A cancelled
// write takes none, and leaves the operation running.
template <class Token>
auto async_write(const boost::asio::any_io_executor& executor, Operation& operation,
                 std::string bytes, Token&& token) {
  return detail::when<bool>(
      executor, detail::borrow(operation), Operation::Event::writable,
      [bytes = std::move(bytes)](Operation& writable) { return writable.write(bytes); }, false,
      std::forward<Token>(token));
}

}  // namespace sandhost

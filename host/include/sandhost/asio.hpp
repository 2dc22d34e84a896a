// Asynchronous calls for Boost.Asio, with any completion token:
//
//   sandhost::Result result = co_await sandhost::async_run(executor, host, request, use_awaitable);
//
// Each waits on the caller's executor, and blocks no thread.
#pragma once

#include <fcntl.h>

#include <sandhost/host.hpp>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/compose.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>

namespace sandhost {
namespace detail {

// Waits for an event, then completes with what `finish` returns. If the caller cancels, so is the
// operation, and the wait goes on: an operation always ends, and its result says how.
template <class Value, class Handle, class Finish, class Token>
auto when(const boost::asio::any_io_executor& executor, Handle operation, Operation::Event event,
          Finish finish, Token&& token) {
  using Descriptor = boost::asio::posix::stream_descriptor;
  return boost::asio::async_compose<Token, void(Value)>(
      [executor, operation = std::move(operation), event, finish = std::move(finish),
       ready = std::unique_ptr<Descriptor>()](auto& self,
                                              boost::system::error_code failure = {}) mutable {
        Operation& started = operation();
        if (!ready) {
          self.reset_cancellation_state(boost::asio::enable_total_cancellation());
          ready = std::make_unique<Descriptor>(
              executor, ::fcntl(started.event_fd(event), F_DUPFD_CLOEXEC, 0));
        } else if (started.wait_for(event, Duration::zero())) {
          ready.reset();
          return self.complete(finish(started));
        } else if (failure) {
          started.cancel();
        }
        Descriptor& descriptor = *ready;
        descriptor.async_wait(Descriptor::wait_read, std::move(self));
      },
      token, executor);
}

inline auto borrow(Operation& operation) {
  return [&operation]() -> Operation& { return operation; };
}

}  // namespace detail

// Completes with the Result. `runner` is a Host or a Session.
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
      [](Operation& finished) { return std::move(finished).wait(); }, std::forward<Token>(token));
}

// For these three, `operation` must outlive the call.

// Completes with the Result.
template <class Token>
auto async_wait(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::when<Result>(
      executor, detail::borrow(operation), Operation::Event::finished,
      [](Operation& finished) { return finished.wait(); }, std::forward<Token>(token));
}

// Completes with the next Chunk, or with nothing after the last.
template <class Token>
auto async_read(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::when<std::optional<Chunk>>(
      executor, detail::borrow(operation), Operation::Event::readable,
      [](Operation& readable) { return readable.read(); }, std::forward<Token>(token));
}

// Completes with whether the bytes were wanted.
template <class Token>
auto async_write(const boost::asio::any_io_executor& executor, Operation& operation,
                 std::string bytes, Token&& token) {
  return detail::when<bool>(
      executor, detail::borrow(operation), Operation::Event::writable,
      [bytes = std::move(bytes)](Operation& writable) { return writable.write(bytes); },
      std::forward<Token>(token));
}

}  // namespace sandhost

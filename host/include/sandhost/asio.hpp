// The asynchronous calls of Host, Session and Operation, for Boost.Asio with any completion token:
//
//   sandhost::Result result = co_await session.async_run("print(1)", use_awaitable);
//
// A call completes on its handler's executor, so wrap a plain callback in bind_executor. The object
// must outlive the call. Where the blocking call throws, the handler's first argument is a
// std::exception_ptr.
#pragma once

#include <sandhost/asio_waiting.hpp>
#include <sandhost/host.hpp>

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace sandhost {
namespace detail {

// Returns a handle for when() that does not own the operation.
inline auto borrow(Operation& operation) {
  return [&operation]() -> Operation& { return operation; };
}

// Returns a handle for when() that starts its operation only as the call begins, which a token may
// put off. `more` has the further arguments of the runner's `start`.
template <class Runner, class... More>
auto start_later(const Runner& runner, Action action, More... more) {
  return [&runner, action = std::move(action), ... more = std::move(more),
          started = std::optional<Operation>()]() mutable -> Operation& {
    if (!started) started.emplace(runner.start(std::move(action), std::move(more)...));
    return *started;
  };
}

// Completes with the operation's Result, which it moves out.
template <class Handle, class Token, class... Executor>
auto take_result(Handle operation, Token&& token, const Executor&... executor) {
  const auto take = [](Operation& finished) { return std::tuple(std::move(finished).wait()); };
  return when(std::move(operation), Operation::Event::finished, take, std::nullopt,
              std::forward<Token>(token), executor...);
}

// Completes with what `convert` makes of the operation's Result, or with its exception.
template <class Handle, class Convert, class Token>
auto convert_result(Handle operation, Convert convert, Token&& token) {
  const auto finish = [convert](Operation& finished) {
    return outcome_of([&] { return convert(std::move(finished).wait()); });
  };
  return when(std::move(operation), Operation::Event::finished, finish, std::nullopt,
              std::forward<Token>(token));
}

// Runs an action that gives nothing back, and completes with its Error if it fails.
template <class Token>
auto perform(const Session& session, Action action, Token&& token) {
  return convert_result(
      start_later(session, std::move(action)), [](Result result) { require_ok(std::move(result)); },
      std::forward<Token>(token));
}

// Runs an action, and completes with one member of its Result, or with its Error if it fails.
template <class Runner, class Value, class Token>
auto fetch(const Runner& runner, Action action, Value Result::* member, Token&& token) {
  return convert_result(
      start_later(runner, std::move(action)),
      [member](Result result) { return Value(require_ok(std::move(result)).*member); },
      std::forward<Token>(token));
}

template <class Token, class... Executor>
auto copy_result(Operation& operation, Token&& token, const Executor&... executor) {
  const auto copy = [](Operation& finished) { return std::tuple(finished.wait()); };
  return when(borrow(operation), Operation::Event::finished, copy, std::nullopt,
              std::forward<Token>(token), executor...);
}

template <class Token, class... Executor>
auto read_output(Operation& operation, Token&& token, const Executor&... executor) {
  using Values = std::tuple<std::optional<Chunk>>;
  const auto read = [](Operation& readable) { return Values(readable.read()); };
  return when(borrow(operation), Operation::Event::readable, read, Values(Chunk()),
              std::forward<Token>(token), executor...);
}

template <class Token, class... Executor>
auto write_input(Operation& operation, std::string bytes, Token&& token,
                 const Executor&... executor) {
  auto write = [bytes = std::move(bytes)](Operation& writable) {
    return std::tuple(writable.write(bytes));
  };
  return when(borrow(operation), Operation::Event::writable, std::move(write), std::tuple(false),
              std::forward<Token>(token), executor...);
}

}  // namespace detail

template <class Token>
auto Operation::async_wait(Token&& token) & {
  return detail::copy_result(*this, std::forward<Token>(token));
}

template <class Token>
auto Operation::async_wait(Token&& token) && {
  return detail::take_result([owned = std::move(*this)]() mutable -> Operation& { return owned; },
                             std::forward<Token>(token));
}

template <class Token>
auto Operation::async_read(Token&& token) {
  return detail::read_output(*this, std::forward<Token>(token));
}

template <class Token>
auto Operation::async_write(std::string bytes, Token&& token) {
  return detail::write_input(*this, std::move(bytes), std::forward<Token>(token));
}

template <class Token>
auto Session::async_run(Action action, Token&& token) const {
  return detail::take_result(detail::start_later(*this, std::move(action)),
                             std::forward<Token>(token));
}

template <class Token>
auto Session::async_run(std::string code, Token&& token) const {
  return async_run(Request{.code = std::move(code)}, std::forward<Token>(token));
}

template <class Token>
auto Session::async_read_file(std::string path, Token&& token) const {
  return detail::fetch(*this, ReadFile{.path = std::move(path)}, &Result::out,
                       std::forward<Token>(token));
}

template <class Token>
auto Session::async_write_file(std::string path, std::string content, Token&& token) const {
  return detail::perform(*this, WriteFile{.path = std::move(path), .content = std::move(content)},
                         std::forward<Token>(token));
}

template <class Token>
auto Session::async_list_files(std::string path, bool recursive, Token&& token) const {
  return detail::fetch(*this, ListFiles{.path = std::move(path), .recursive = recursive},
                       &Result::entries, std::forward<Token>(token));
}

template <class Token>
auto Session::async_sleep(Token&& token) const {
  return detail::perform(*this, SleepSession{}, std::forward<Token>(token));
}

template <class Token>
auto Session::async_snapshot(TakeSnapshot options, Token&& token) const {
  return detail::fetch(*this, std::move(options), &Result::snapshot, std::forward<Token>(token));
}

template <class Token>
auto Session::async_rollback(std::string snapshot, Token&& token) const {
  return detail::perform(*this, Rollback{.snapshot = std::move(snapshot)},
                         std::forward<Token>(token));
}

template <class Token>
auto Session::async_fork(uint32_t count, Token&& token) const {
  return detail::convert_result(
      detail::start_later(*this, ForkSession{.count = count}),
      [this](Result forked) { return adopt_children(std::move(forked)); },
      std::forward<Token>(token));
}

template <class Token>
auto Session::async_destroy(Token&& token) const {
  return detail::perform(*this, DeleteSession{}, std::forward<Token>(token));
}

template <class Token>
auto Session::async_close(Token&& token) const {
  return detail::convert_result(detail::start_later(*this, CloseSession{.opening = opening_}),
                                &Session::check_closed, std::forward<Token>(token));
}

template <class Token>
auto Host::async_run(Action action, std::shared_ptr<const Client> client, Token&& token) const {
  return detail::take_result(
      detail::start_later(*this, std::move(action), Streaming{}, std::move(client)),
      std::forward<Token>(token));
}

template <class Token>
auto Host::async_run(Action action, Token&& token) const {
  return async_run(std::move(action), nullptr, std::forward<Token>(token));
}

template <class Token>
auto Host::async_open_session(OpenSession options, std::shared_ptr<const Client> client,
                              Token&& token) const {
  return detail::convert_result(
      detail::start_later(*this, std::move(options), Streaming{}, std::move(client)),
      [this](const Result& opened) { return adopt_session(opened); }, std::forward<Token>(token));
}

template <class Token>
auto Host::async_open_session(OpenSession options, Token&& token) const {
  return async_open_session(std::move(options), nullptr, std::forward<Token>(token));
}

template <class Token>
auto Host::async_sessions(Token&& token) const {
  return detail::fetch(*this, ListSessions{}, &Result::sessions, std::forward<Token>(token));
}

template <class Token>
auto Host::async_load(Token&& token) const {
  return detail::on_own_thread([this] { return load(); }, std::forward<Token>(token));
}

template <class Token>
auto Host::async_diagnose(std::string backend, Token&& token) const {
  return detail::on_own_thread([this, backend = std::move(backend)] { return diagnose(backend); },
                               std::forward<Token>(token));
}

template <class Token>
auto Host::async_collect_garbage(std::string backend, bool dry_run, Token&& token) const {
  return detail::on_own_thread(
      [this, backend = std::move(backend), dry_run] { return collect_garbage(backend, dry_run); },
      std::forward<Token>(token));
}

template <class Token>
auto Host::async_reload(Token&& token) const {
  return detail::on_own_thread([this] { reload(); }, std::forward<Token>(token));
}

template <class Token>
auto Host::async_close(Token&& token) const {
  return detail::on_own_thread([this] { close(); }, std::forward<Token>(token));
}

// The functions below do what the methods of the same names do. A handler that has no executor of
// its own runs on `executor`. `runner` is a Host or a Session.

template <class Runner, class Token>
auto async_run(const boost::asio::any_io_executor& executor, const Runner& runner, Action action,
               Token&& token) {
  return detail::take_result(detail::start_later(runner, std::move(action)),
                             std::forward<Token>(token), executor);
}

template <class Token>
auto async_wait(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::copy_result(operation, std::forward<Token>(token), executor);
}

template <class Token>
auto async_read(const boost::asio::any_io_executor& executor, Operation& operation, Token&& token) {
  return detail::read_output(operation, std::forward<Token>(token), executor);
}

template <class Token>
auto async_write(const boost::asio::any_io_executor& executor, Operation& operation,
                 std::string bytes, Token&& token) {
  return detail::write_input(operation, std::move(bytes), std::forward<Token>(token), executor);
}

}  // namespace sandhost

// Tests the Boost.Asio methods of Host, Session and Operation.
#include <sandhost/asio.hpp>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

namespace asio = boost::asio;
using asio::use_awaitable;
using asio::use_future;
using AsyncCalls = HostTest;

ErrorCode code_thrown_by(auto future) {
  try {
    future.get();
  } catch (const Error& error) {
    return error.code();
  }
  return ErrorCode::other;
}

asio::awaitable<void> use_every_call(const Host& host, asio::any_io_executor strand) {
  const OpenSession options;
  const Session session = co_await host.async_open_session(options, use_awaitable);
  co_await session.async_write_file("a", "41", use_awaitable);
  expect_output("", co_await session.async_run("n = int(open('a').read())", use_awaitable));
  const TakeSnapshot plain;
  const std::string snapshot = co_await session.async_snapshot(plain, use_awaitable);
  co_await session.async_run("n += 1; open('a', 'w').write('later')", use_awaitable);
  const std::vector<Session> children = co_await session.async_fork(1, use_awaitable);
  co_await session.async_rollback(snapshot, use_awaitable);
  co_await session.async_sleep(use_awaitable);
  const Load load = co_await host.async_load(use_awaitable);
  EXPECT_EQ(load.sleeping_sessions, 2U);
  const std::string content = co_await session.async_read_file("a", use_awaitable);
  EXPECT_EQ(content, "41");
  const std::vector<Entry> entries = co_await session.async_list_files(".", false, use_awaitable);
  EXPECT_EQ(entries.size(), 1U);

  Operation cell = children.at(0).start(Request{.code = "print(n, input())"}, {true, true});
  const bool was_taken = co_await cell.async_write("hi\n", use_awaitable);
  cell.close_input();
  std::string streamed;
  while (const auto chunk = co_await cell.async_read(use_awaitable)) streamed += chunk->data;
  EXPECT_TRUE(was_taken);
  EXPECT_EQ(streamed, "42 hi\n");
  expect_output(streamed, co_await cell.async_wait(use_awaitable));
  expect_output(streamed, co_await std::move(cell).async_wait(use_awaitable));

  co_await children.at(0).async_destroy(use_awaitable);
  co_await session.async_close(use_awaitable);
  const std::vector<SessionInfo> left = co_await host.async_sessions(use_awaitable);
  EXPECT_TRUE(left.empty());
  const BackendReport report = co_await host.async_diagnose("", use_awaitable);
  EXPECT_TRUE(report.usable);
  const auto sweeps = co_await host.async_collect_garbage(report.name, true, use_awaitable);
  EXPECT_EQ(sweeps.at(0).backend, report.name);
  co_await host.async_reload(use_awaitable);
  co_await host.async_close(use_awaitable);
  EXPECT_TRUE(
      strand.target<asio::strand<asio::thread_pool::executor_type>>()->running_in_this_thread());
}

TEST_F(AsyncCalls, EveryCallWorksOnAStrand) {
  asio::thread_pool threads(2);
  const auto strand = asio::make_strand(threads);
  const Host& own = configure("sessions: {store: '" + (scratch().path() / "store").string() + "'}");
  asio::co_spawn(strand, use_every_call(own, strand), use_future).get();
}

TEST_F(AsyncCalls, ACallThrowsWhereTheBlockingOneDoes) {
  // A bare use_future would start Asio's system threads, which would count as leaked.
  asio::thread_pool thread(1);
  const auto future = [&thread] { return asio::bind_executor(thread, use_future); };
  const Host& closing = configure({});
  const auto ann = std::make_shared<const Client>(Client{.name = "ann", .max_sessions = 1});
  const Session session = closing.async_open_session({}, ann, future()).get();
  EXPECT_EQ(code_thrown_by(closing.async_open_session({}, ann, future())),
            ErrorCode::too_many_sessions);
  EXPECT_EQ(code_thrown_by(session.async_read_file("none", future())), ErrorCode::not_found);
  const Request cell{.code = "print(1)", .session = session.id()};
  expect_output("1\n", closing.async_run(cell, ann, future()).get());
  expect_failure(Status::rejected, "UnknownSession", "", closing.async_run(cell, future()).get());
  closing.close();
  EXPECT_EQ(code_thrown_by(closing.async_reload(future())), ErrorCode::host_closed);
  expect_failure(Status::rejected, "BadRequest", "is empty", Session().run("1"));
}

TEST_F(AsyncCalls, CancellingACellLeavesItsSession) {
  const Session session = host().open_session();
  session.run("n = 1");
  asio::io_context context;
  asio::cancellation_signal cancel;
  Status status = Status::ok;
  session.async_run("while True: pass",
                    asio::bind_cancellation_slot(
                        cancel.slot(), asio::bind_executor(context, [&](const Result& got) {
                          status = got.status;
                        })));
  context.run_for(50ms);
  cancel.emit(asio::cancellation_type::terminal);
  context.run();
  EXPECT_EQ(status, Status::cancelled);
  expect_output("1\n", session.run("print(n)"));
}

TEST_F(AsyncCalls, DestroyingTheContextEndsItsCalls) {
  const Session session = host().open_session();
  {
    asio::io_context context;
    const auto never = [](auto&&...) { ADD_FAILURE(); };
    session.async_run(Request{.code = "import time; time.sleep(600)", .timeout = 10min},
                      asio::bind_executor(context, never));
    host().async_load(asio::bind_executor(context, never));
  }
  expect_output("1\n", session.run("print(1)"));
}

}  // namespace
}  // namespace sandhost::testing

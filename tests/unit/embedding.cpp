// Tests the C and C++ APIs as an embedder uses them: from coroutines, threads and poll loops.
#include <poll.h>
#include <sandhost/sandhost.h>

#include <csignal>
#include <thread>
#include <utility>

#include <sandhost/asio.hpp>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

namespace asio = boost::asio;
using Embedding = HostTest;

asio::awaitable<void> converse(const Host& host) {
  const auto executor = co_await asio::this_coro::executor;
  const auto thread = std::this_thread::get_id();
  const OpenSession open;
  const Session session =
      host.adopt_session(co_await async_run(executor, host, open, asio::use_awaitable));
  Operation echo = session.start(Command{.arguments = {"cat"}}, {.input = true, .output = true});
  const bool wanted = co_await async_write(executor, echo, "hi", asio::use_awaitable);
  const std::optional<Chunk> chunk = co_await async_read(executor, echo, asio::use_awaitable);
  echo.close_input();
  expect_status(Status::ok, co_await async_wait(executor, echo, asio::use_awaitable));
  EXPECT_TRUE(wanted && chunk && chunk->data == "hi");
  EXPECT_EQ(std::this_thread::get_id(), thread);
}

TEST_F(Embedding, CoroutinesResumeOnTheCallersExecutor) {
  asio::io_context context;
  bool finished = false;
  asio::co_spawn(context, converse(host()),
                 [&](const std::exception_ptr& failure) { finished = !failure; });
  context.run();
  EXPECT_TRUE(finished);
}

TEST_F(Embedding, ACancellationSlotCancelsTheRun) {
  asio::io_context context;
  asio::cancellation_signal cancel;
  Status status = Status::ok;
  async_run(context.get_executor(), host(), Request{.code = "while True: pass"},
            asio::bind_cancellation_slot(cancel.slot(),
                                         [&](const Result& result) { status = result.status; }));
  context.run_for(50ms);
  cancel.emit(asio::cancellation_type::terminal);
  context.run();
  EXPECT_EQ(status, Status::cancelled);
}

TEST_F(Embedding, CancellingAReadLeavesTheRunAndItsOutput) {
  asio::io_context context;
  asio::cancellation_signal cancel;
  Operation operation =
      host().start(Request{.code = "print(input())"}, {.input = true, .output = true});
  std::vector<std::string> reads;
  const auto record = [&](const std::optional<Chunk>& chunk) {
    reads.push_back(chunk ? chunk->data : "the end");
  };
  async_read(context.get_executor(), operation,
             asio::bind_cancellation_slot(cancel.slot(), record));
  cancel.emit(asio::cancellation_type::terminal);
  context.run();

  operation.write("still here\n");
  expect_output("still here\n", operation.wait());
  async_read(context.get_executor(), operation, record);
  context.restart();
  context.run();
  EXPECT_THAT(reads, ::testing::ElementsAre("", "still here\n"));
}

TEST_F(Embedding, AWaitingCoroutineHoldsNoFd) {
  const auto open_fds = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const Session session = configure({}, {}, false).open_session();
  Operation blocker = session.start(Request{.code = "import time; time.sleep(600)"});
  asio::io_context context;
  const auto before = open_fds();
  int succeeded = 0;
  for (int i = 0; i < 200; ++i) {
    async_run(context.get_executor(), session, Request{},
              [&](const Result& result) { succeeded += result.ok() ? 1 : 0; });
  }
  EXPECT_LT(open_fds(), before + 10);
  blocker.cancel();
  context.run();
  EXPECT_EQ(succeeded, 200);
}

TEST_F(Embedding, ThreadsShareHostsAndHostsShareAProcess) {
  const Host other({.config = "env: {N: other}"});
  const std::array<const Host*, 2> hosts{&configure("env: {N: own}"), &other};
  std::vector<std::jthread> threads(32);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&hosts, i] {
      const std::string n = std::to_string(i);
      for (int runs = 0; runs < 3; ++runs) {
        expect_output(n + (i % 2 ? " other\n" : " own\n"),
                      hosts.at(i % 2)->run("import os; print(" + n + ", os.getenv('N'))"));
      }
    });
  }
}

TEST_F(Embedding, AHostMayCloseUnderItsCallers) {
  for (int round = 0; round < 10; ++round) {
    const Host& closing = configure({});
    const auto call_until_closed = [&closing] {
      Result last;
      while (last.ok()) {
        last = closing.run(Request{.code = "1", .session = "s", .opens_session = true});
      }
      EXPECT_NE(last.status, Status::error);
    };
    const std::jthread first(call_until_closed);
    const std::jthread second(call_until_closed);
    std::this_thread::sleep_for(round * 8ms);
    closing.close();
  }
}

TEST_F(Embedding, DroppingAnOperationCancelsItUnlessDetached) {
  const Session session = host().open_session();
  session.start(Request{.code = "import time; time.sleep(600)"});
  session.start(Request{.code = "n = 1"}).detach();
  expect_output("1\n", session.run("print(n)"));
}

TEST_F(Embedding, TheProcesssSignalsAreLeftAlone) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number < SIGRTMIN - 2; ++number) {
      struct sigaction action{};
      ::sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto old = std::signal(SIGCHLD, SIG_IGN);
  const auto before = handlers();
  expect_output("3\n",
                run("import subprocess; print(subprocess.run(['sh', '-c', 'exit 3']).returncode)"));
  host().close();
  EXPECT_EQ(handlers(), before);
  std::ignore = std::signal(SIGCHLD, old);
}

TEST_F(Embedding, TheCApiGivesExactBytesAndAPollableFd) {
  char* error = nullptr;
  EXPECT_EQ(sandhost_host_open(R"({"config": {"timout": 1}})", nullptr, nullptr, &error), nullptr);
  expect_contains(error, "did you mean 'timeout'?");
  sandhost_free(error);

  sandhost_host* opened = sandhost_host_open(nullptr, nullptr, nullptr, nullptr);
  const sandhost_bytes input{"\0\xFF", 2};
  sandhost_operation* tee = sandhost_start(
      opened, R"({"code": "tee f", "language": "bash", "stdin": {"attachment": 0}})", &input, 1, 0);
  sandhost_operation* bad = sandhost_start(opened, "{", nullptr, 0, 0);
  pollfd finished{sandhost_operation_event_fd(tee, SANDHOST_FINISHED), POLLIN, 0};
  EXPECT_EQ(::poll(&finished, 1, 60000), 1);
  sandhost_host_free(opened);
  for (const sandhost_bytes bytes :
       {sandhost_result_output(tee, SANDHOST_STDOUT), sandhost_result_file(tee, 0)}) {
    EXPECT_EQ(std::string_view(bytes.data, bytes.length), std::string_view(input.data, 2));
  }
  EXPECT_EQ(sandhost_result_file(tee, 1).data, nullptr);
  EXPECT_STREQ(sandhost_result_status(bad), "rejected");
  sandhost_operation_free(tee);
  sandhost_operation_free(bad);
}

}  // namespace
}  // namespace sandhost::testing

// Tests the calls that code makes to its caller's tools.
#include <nlohmann/json.hpp>

#include <atomic>
#include <chrono>
#include <latch>
#include <stdexcept>
#include <stop_token>
#include <thread>

#include "support/language_test.hpp"

namespace sandhost::testing {
namespace {

using Tools = LanguageTest;
using ToolsAnywhere = HostTest;

// Returns a tool that gives back its `value`.
Tool echo_tool(std::string type = {}) {
  return {.name = "echo_value",
          .description = "Gives a value back.",
          .parameters = {{"value", std::move(type)}},
          .function = [](const std::string& arguments, const std::stop_token&) {
            return nlohmann::json::parse(arguments)["value"].dump();
          }};
}

// Returns a tool that takes `time` to answer, unless it is stopped. It counts those stops.
Tool slow_tool(Duration time, std::atomic<int>* stops = nullptr) {
  return {.name = "slow", .function = [=](const std::string&, const std::stop_token& stop) {
            // The suite is built without ThreadSanitizer, which would not see a stop callback's
            // lock.
            const auto end = std::chrono::steady_clock::now() + time;
            while (!stop.stop_requested() && std::chrono::steady_clock::now() < end)
              std::this_thread::sleep_for(5ms);
            if (stops && stop.stop_requested()) ++*stops;
            return "true";
          }};
}

Tool failing_tool() {
  return {.name = "broken",
          .function = [](const std::string&, const std::stop_token&) -> std::string {
            throw std::runtime_error("no such row");
          }};
}

TEST_F(ToolsAnywhere, AScriptCallsAToolOrIsRefusedByName) {
  const Result result = run(Request{.code = "print(echo_value({'a': [1, b'\\0\\xff', 'é\\n']}))",
                                    .tools = {echo_tool()}});
  if (result.status == Status::rejected) {
    expect_failure(Status::rejected, "Refused", "`tools`", result);
    EXPECT_THAT(error_from([&] { host().open_session(); }), ::testing::HasSubstr("no sessions"));
    return;
  }
  expect_output("{'a': [1, b'\\x00\\xff', 'é\\n']}\n", result);
  EXPECT_THAT(result.warnings, ::testing::Not(::testing::Contains(::testing::HasSubstr("tool"))));
  EXPECT_TRUE(result.files.empty());
}

TEST_F(Tools, AFailureIsAnExceptionThatTheCodeCanCatch) {
  const std::string code = R"(
for call in broken, lambda: echo_value("1"), lambda: echo_value(), lambda: echo_value(1, x=2):
    try: call()
    except ToolError as error: print(error, isinstance(error, TypeError)))";
  expect_output(
      "no such row False\necho_value(): 'value' must be int True\n"
      "echo_value() needs the argument 'value' True\necho_value() has no parameter 'x' True\n",
      run(Request{.code = code, .tools = {failing_tool(), echo_tool("int")}}));
}

TEST_F(Tools, ThreadsAndCoroutinesCallAtOnce) {
  std::latch in_threads(4);
  std::latch in_tasks(40);
  const auto meeting = [](std::string name, std::latch& all) {
    return Tool{.name = std::move(name),
                .is_async = true,
                .function = [&all](const std::string&, const std::stop_token&) {
                  all.arrive_and_wait();
                  return "1";
                }};
  };
  const std::string code = R"(
import asyncio, concurrent.futures
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(lambda _: first(), range(4))))
async def main():
    print(sum(await asyncio.gather(*(second() for _ in range(40)))))
    print(await asyncio.gather(*map(echo_value, range(200))) == list(range(200)))
asyncio.run(main()))";
  Tool echo = echo_tool();
  echo.is_async = true;
  expect_output(
      "4\n40\nTrue\n",
      run(Request{.code = code,
                  .tools = {meeting("first", in_threads), meeting("second", in_tasks), echo}}));
}

TEST_F(Tools, LargeValuesCrossWhole) {
  expect_output("True\n",
                run(Request{.code = "import os\nv = os.urandom(5 << 20)\nprint(echo_value(v) == v)",
                            .tools = {echo_tool("bytes")}}));
}

TEST_F(Tools, BashHasACommandForEach) {
  const std::string code = R"(
echo_value 007; echo_value --value='a  "b"'; echo_value -- --help; echo_value ''
seq 20 | xargs -P 4 -n 1 echo_value | sort -n | tail -n 1
broken 2>&1 || echo "status $?"
echo_value --help | head -n 2)";
  const std::string printed =
      "007\na  \"b\"\n--help\n20\nbroken: no such row\nstatus 1\n"
      "echo_value(value: str)\nGives a value back.\n";
  const Request request{
      .code = code, .language = "bash", .tools = {echo_tool("str"), failing_tool()}};
  expect_output(printed, run(request));
  const Session session = open("bash");
  expect_output(printed, session.run(request));
  expect_output(
      "", session.run(Request{.code = "kept=$PATH; PATH=$PATH:/new", .tools = {echo_tool()}}));
  expect_output("/new\n", session.run("! command -v echo_value && echo ${PATH#${kept#*:}:}"));
}

TEST_F(Tools, JavaScriptGetsPromises) {
  SKIP_UNLESS_INSTALLED("node");
  const std::string code = R"((async () => {
  const all = await Promise.all([...Array(100).keys()].map((value) => echo_value({value})));
  console.log(all.at(-1), await echo_value(Buffer.from([0, 255])), await echo_value({a: 'é'}));
  await broken().catch((error) => console.log(error instanceof ToolError, error.message));
})())";
  const std::string printed = "99 <Buffer 00 ff> { a: 'é' }\ntrue no such row\n";
  const Request request{
      .code = code, .language = "javascript", .tools = {echo_tool(), failing_tool()}};
  expect_output(printed, run(request));
  const Session session = open("javascript");
  expect_output(printed, session.run(request));
  EXPECT_EQ(shown(session.run("typeof echo_value")), "'undefined'");
}

TEST_F(Tools, ACellReachesOnlyItsOwn) {
  Session session = open("python");
  expect_output("", session.run(Request{.code = "kept = echo_value", .tools = {echo_tool()}}));
  expect_failure(Status::error, "NameError", "", session.run("echo_value(1)"));
  expect_failure(Status::error, "ToolError", "not given", session.run("kept(1)"));
  expect_failure(Status::error, "ToolError", "not given",
                 session.run(Request{.code = "kept(1)", .tools = {failing_tool()}}));
  session.set_tools({echo_tool()});
  session.sleep();
  const Result woken = session.run("kept(1) + echo_value(2)");
  EXPECT_EQ(shown(woken), "3");
  EXPECT_THAT(losses(woken), ::testing::IsEmpty());
}

TEST_F(Tools, TheClockStopsOnlyWhileTheCodeWaits) {
  const Session session = open("python");
  expect_output("", session.run("import threading"));
  expect_output("True\n", session.run(Request{
                              .code = "print(slow())", .timeout = 3s, .tools = {slow_tool(4s)}}));
  expect_status(
      Status::timeout,
      session.run(Request{.code = "threading.Thread(target=slow).start()\nwhile True: pass",
                          .timeout = 1s,
                          .tools = {slow_tool(1h)}}));
}

TEST_F(Tools, EachLimitFailsOnlyTheCall) {
  std::atomic<int> stops = 0;
  Tool slow = slow_tool(1h, &stops);
  slow.timeout = 100ms;
  const Tool big{.name = "big", .function = [](const std::string&, const std::stop_token&) {
                   return std::string(2000, '1');
                 }};
  const std::string code = R"(
for call in slow, big, lambda: echo_value("x" * 10**6), *[lambda: echo_value(1)] * 2:
    try: print(call())
    except ToolError as error: print(error.name))";
  const Result result = expect_output("TimeoutError\nValueError\nValueError\n1\nToolError\n",
                                      run(Request{.code = code,
                                                  .tools = {slow, big, echo_tool()},
                                                  .tool_limits = {.calls = 3, .size = 1000}}));
  for (const char* limit :
       {"timeout of 100ms", "result of big()", "arguments may be", "tool_limits.calls"})
    expect_contains(warned(result), limit);
  EXPECT_EQ(stops, 1);
}

TEST_F(Tools, CancellingARunWithdrawsItsCalls) {
  const Session session = open("python");
  Operation cell = session.start(
      Request{.code = "x = 1\nask('sure?')", .tools = {{.name = "ask", .parameters = {{"text"}}}}},
      {.tool_calls = true});
  const ToolCall call = cell.next_call().value_or(ToolCall());
  EXPECT_EQ(call.name + call.arguments, R"(ask{"text":"sure?"})");
  cell.cancel();
  // The cell may end before the withdrawal has been taken.
  if (const auto notice = cell.next_call()) {
    EXPECT_TRUE(notice->is_withdrawn && notice->id == call.id);
  }
  expect_status(Status::cancelled, cell.wait());
  cell.answer({call.id, "true"});
  EXPECT_EQ(shown(session.run(Request{.code = "echo_value(x)", .tools = {echo_tool()}})), "1");
}

}  // namespace
}  // namespace sandhost::testing

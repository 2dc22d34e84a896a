// Tests routes, retries, fallbacks, pauses and the queue, with faults from plugins/faulty.cpp.
#include <thread>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Routing : public HostTest {
 protected:
  // Opens a host with two faulty backends. The default, `a`, follows `faults`, and `b` always
  // works.
  void script(const std::string& faults, const std::string& more_for_a = {},
              const std::string& more = {}) {
    configure("plugin_paths: ['" + (build_tree() / "lib/test-plugins").string() +
                  "']\n"
                  "default_backend: a\nretry: {backoff: 1ms}\n"
                  "backends:\n  b: {plugin: faulty}\n  a: {plugin: faulty, options: {script: " +
                  faults + "}, " + more_for_a + "}\n" + more,
              {}, false);
  }
};

TEST_F(Routing, TheFirstMatchingRouteWinsUnlessTheRequestNamesABackend) {
  script("ok", "",
         "routes: [{when: {labels: {trust: none, team: x}}, backend: b}, {when: {language: js}, "
         "backend: local}]");
  const Dictionary both{{"trust", "none"}, {"team", "x"}, {"other", "y"}};
  EXPECT_EQ(run(Request{.language = "javascript", .labels = both}).backend, "b");
  EXPECT_EQ(run(Request{.labels = {{"trust", "none"}}}).backend, "a");
  EXPECT_EQ(run(Request{.language = "node"}).backend, "local");
  EXPECT_EQ(run(Request{.backend = "a", .labels = both}).backend, "a");
  expect_failure(Status::rejected, "BadRequest", "did you mean 'local'?",
                 run(Request{.backend = "locl"}));
}

TEST_F(Routing, ARequestsTimeoutBeatsItsBackendsWhichBeatsTheGlobalOne) {
  configure(
      "{timeout: 100ms, default_backend: local, backends: {own: {plugin: local, timeout: 150ms}}}");
  const std::string code = "while True: pass";
  expect_failure(Status::timeout, "Timeout", "100ms", run(code));
  expect_failure(Status::timeout, "Timeout", "150ms", run(Request{.code = code, .backend = "own"}));
  expect_failure(Status::timeout, "Timeout", "200ms",
                 run(Request{.code = code, .backend = "own", .timeout = 200ms}));
}

TEST_F(Routing, FailuresBeforeTheCodeStartsAreRetried) {
  script("fail crash ok");
  EXPECT_EQ(expect_output("fake", run("")).attempts, 3U);
  script("hang mute ok", "start_timeout: 500ms");
  EXPECT_EQ(expect_output("fake", run("")).attempts, 3U);
  script("crash");
  EXPECT_EQ(
      expect_failure(Status::unavailable, "Unavailable", "exec format error", run("")).attempts,
      3U);
  EXPECT_EQ(count_in_log("got code"), 2U);
}

TEST_F(Routing, ALossWhileFilesAreSentIsRetried) {
  script("ok", "fallback: [local]");
  EXPECT_EQ(
      expect_output("x\n", run(Request{.code = "print(open('f').read())", .files = {{"f", "x"}}}))
          .attempts,
      4U);
  EXPECT_EQ(count_in_log("got code"), 0U);
}

TEST_F(Routing, FallbacksAreTriedInOrderAndEveryCauseIsKept) {
  script("fail", "fallback: [b, local]");
  const Result result = expect_output("fake", run(""));
  EXPECT_EQ(result.backend + std::to_string(result.attempts), "b4");
  script("misconfigured", "fallback: [c]",
         "  c: {plugin: faulty, retry: {attempts: 1}, options: {script: fail}}");
  EXPECT_EQ(expect_failure(Status::unavailable, "Misconfigured",
                           "no such image; then backend 'c': the engine is down", run(""))
                .attempts,
            2U);
}

TEST_F(Routing, CodeRunsAtMostOnce) {
  script("vanish ok", "fallback: [b]");
  EXPECT_EQ(expect_status(Status::lost, run("")).attempts, 1U);
  EXPECT_EQ(count_in_log("got code"), 1U);
  script("vanish ok");
  EXPECT_EQ(expect_output("fake", run(Request{.idempotent = true})).attempts, 2U);
  script("vanish fail");
  expect_status(Status::lost, run(Request{.idempotent = true}));
}

TEST_F(Routing, ARetryStreamsNothingTwiceWithoutAMarker) {
  const std::string marker = "\n[... the sandbox was lost, and the code ran again ...]\n";
  const Dictionary streams{{"say:fa ok", "fake"},
                           {"say:fak say:f ok", "fake"},
                           {"say:fun ok", "fun" + marker + "fake"},
                           {"say:faker ok", "faker" + marker + "fake"}};
  for (const auto& [faults, expected] : streams) {
    script("'" + faults + "'");
    Operation operation = host().start(Request{.idempotent = true}, {.output = true});
    std::string streamed;
    while (const auto chunk = operation.read()) streamed += chunk->data;
    EXPECT_EQ(streamed, expected) << faults;
    EXPECT_THAT(expect_output("fake", operation.wait()).warnings,
                ::testing::ElementsAre(::testing::HasSubstr("the code ran again")));
  }
}

TEST_F(Routing, AFallbackKeepsTheStricterLimits) {
  script("fail",
         "retry: {attempts: 1}, fallback: [roomy], timeout: 1s, limits: {memory: 100MiB, output: "
         "1KiB}, allow_unenforced: [memory]",
         "  roomy: {plugin: local, timeout: 1h, limits: {memory: 4GiB, disk: 1MiB}}\n"
         "pause: {after: 1000}");
  const Request greedy{.code = "held = b'x' * (400 << 20)", .timeout = 1min};
  expect_failure(Status::out_of_memory, "OutOfMemory", "100MiB", run(greedy));
  expect_failure(Status::timeout, "Timeout", "1s", run("import time; time.sleep(60)"));
  EXPECT_GT(run(Request{.code = "print('x' * 2000)", .timeout = 1min}).out_dropped, 0U);
  expect_failure(Status::error, "OSError", "",
                 run(Request{.code = "open('f', 'wb').write(bytes(2 << 20))", .timeout = 1min}));

  const Session session = host().open_session();
  expect_failure(Status::timeout, "Timeout", "1s",
                 session.run(Command{.arguments = {"sleep", "60"}}));
  expect_failure(Status::rejected, "BadRequest", "may only lower",
                 session.run(Request{.limits = {.output = 4096}}));
  expect_status(Status::out_of_memory, session.run(greedy));
}

TEST_F(Routing, AFallbackThatCannotEnforceTheFirstsLimitIsPassedOver) {
  script("ok", "limits: {memory: 100MiB}, fallback: [lax, local]",
         "  lax: {plugin: faulty, allow_unenforced: [memory]}");
  EXPECT_EQ(expect_output("", run("")).backend, "local");
}

TEST_F(Routing, ACellThatARouteWouldSendElsewhereIsRefused) {
  script("ok", "",
         "routes: [{when: {labels: {trust: none}}, backend: b}, {when: {language: js}, backend: b},"
         " {when: {labels: {team: x, job: y}}, backend: b}, {when: {labels: {team: x}}, backend: "
         "a}]");
  const Session routed = host().open_session({.labels = {{"team", "x"}}});
  for (const Request& cell : {Request{.labels = {{"trust", "none"}}}, Request{.language = "js"},
                              Request{.labels = {{"job", "y"}}}}) {
    expect_failure(Status::rejected, "BadRequest", "cannot move to 'b'", routed.run(cell));
  }
  EXPECT_EQ(count_in_log("got code"), 0U);
  expect_output("fake", routed.run(Request{.labels = {{"team", "x"}, {"step", "2"}}}));

  const Session named = host().open_session({.backend = "a"});
  expect_output("fake", named.run(Request{.language = "js"}));
  expect_status(Status::rejected, named.run(Request{.labels = {{"trust", "none"}}}));
  expect_output("fake", named.run(Request{.backend = "a", .labels = {{"trust", "none"}}}));
}

TEST_F(Routing, LabelsAndNamesHaveASizeLimit) {
  script("ok");
  const std::string huge(1 << 20, 'x');
  Dictionary many;
  for (int i = 0; i < 257; ++i) many[std::to_string(i)];
  for (const Action& action :
       std::vector<Action>{Request{.labels = {{"k", huge}}}, Request{.labels = {{huge, ""}}},
                           Request{.session = "s", .labels = many}, OpenSession{.labels = many},
                           CloseSession{.session = "s", .opening = huge}}) {
    expect_failure(Status::rejected, "BadRequest", "at most", run(action));
  }
  expect_output("fake", run(Request{.labels = {{"k", std::string(60000, 'x')}}}));
}

TEST_F(Routing, ABackendThatKeepsFailingIsPausedAndThenTriedAgain) {
  script("fail fail ok", "retry: {attempts: 1}", "pause: {after: 2, duration: 1s}");
  run("");
  run("");
  expect_failure(Status::unavailable, "Paused", "the engine is down", run(""));
  EXPECT_EQ(count_in_log("asked for a sandbox"), 2U);
  EXPECT_TRUE(eventually([&] { return run("").ok(); }));
}

TEST_F(Routing, ALimitThatCannotBeEnforcedIsRefusedByName) {
  const Request limited{.limits = {.memory = 64 << 20}};
  script("ok");
  expect_output("fake", run(""));
  expect_failure(Status::rejected, "Refused", "`memory`", run(limited));
  script("ok", "limits: {disk: 1MiB}");
  expect_failure(Status::rejected, "Refused", "allow_unenforced: [disk]", run(""));
  script("ok", "allow_unenforced: [memory]");
  expect_output("fake", run(limited));
}

TEST_F(Routing, TheQueueIsBoundedAndEveryWaitCanBeCancelled) {
  script("hang ok", "", "queue: {concurrency: 1, size: 2}");
  Operation starting = host().start(Request{});
  Operation queued = host().start(Request{});
  Operation last = host().start(Request{});
  expect_failure(Status::rejected, "QueueFull", "queue.size", run(""));
  queued.cancel();
  expect_status(Status::cancelled, queued.wait());
  ASSERT_TRUE(eventually([&] { return count_in_log("asked for a sandbox") == 1; }));
  starting.cancel();
  expect_status(Status::cancelled, starting.wait());
  expect_output("fake", last.wait());

  script("fail", "retry: {backoff: 1h}", "queue: {concurrency: 1, timeout: 50ms}");
  Operation backing_off = host().start(Request{});
  expect_failure(Status::rejected, "QueueFull", "queue.timeout", run(""));
  backing_off.cancel();
  expect_status(Status::cancelled, backing_off.wait());
}

TEST_F(Routing, ASessionFallsBackAsItOpens) {
  script("misconfigured", "fallback: [local]");
  Operation first =
      host().start(Request{.code = "n = 1", .backend = "a", .session = "s", .opens_session = true});
  expect_output("1\n", run(Request{.code = "print(n)",
                                   .backend = "a",
                                   .session = "s",
                                   .opens_session = true,
                                   .closes_session = true}));
  expect_failure(Status::rejected, "SessionClosed", "", run(Request{.session = "s"}));
}

TEST_F(Routing, AGuestIsNotTrusted) {
  for (const char* fault :
       {"huge_frame", "escape", "huge_file", "stray_data", "short_frame", "flood"}) {
    script(fault);
    const Result result =
        expect_failure(Status::lost, "SandboxLost", "broke the protocol", run(""));
    EXPECT_TRUE(result.files.empty() && result.out.size() <= (1 << 20)) << fault;
  }
}

TEST_F(Routing, SlowAGuestThatIgnoresStopIsCutOff) {
  script("deaf");
  expect_status(Status::timeout, run(Request{.timeout = 10ms}));
}

TEST_F(Routing, AnUnfitPluginGivesAMessage) {
  scratch().write("libsandhost_text.so", "not a library");
  const std::string paths = "plugin_paths: ['" + (build_tree() / "lib/test-plugins").string() +
                            "', '" + scratch().path().string() + "']\n";
  const Dictionary causes{{"fauly", "did you mean 'faulty'?"},
                          {"text", "cannot load"},
                          {"/no/such.so", "cannot load"},
                          {"no_entry", "does not export"},
                          {"null_table", "returned null"},
                          {"next_major", "ABI version 2, and this sandhost has ABI version 1"},
                          {"short_table", "incomplete"}};
  for (const auto& [name, cause] : causes) {
    const std::string config = (paths + "backends: {x: {plugin: ").append(name) + "}}";
    configure(config);
    expect_failure(Status::unavailable, "Misconfigured", cause, run(""));
    expect_contains(host().diagnose("").problem, cause);
    expect_contains(error_from([&] { check_config({.config = config}); }), cause);
  }
}

}  // namespace
}  // namespace sandhost::testing

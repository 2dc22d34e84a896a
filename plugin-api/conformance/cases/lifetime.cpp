// Tests that every sandbox is fresh, that code runs at most once, and that nothing outlives a
// sandbox or its host.
#include <sys/wait.h>

#include <sandhost/plugin.h>

#include <csignal>
#include <functional>
#include <set>
#include <utility>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Lifetime : public HostTest {
 protected:
  void fill_pool() {
    configure("{log_level: debug, backends: {" + backend_report().name + ": {pool: 4}}}");
    ASSERT_TRUE(eventually_refilled([&] { return count_in_log("ready in the pool") >= 4; }))
        << log();
  }

  // A service may refuse a sandbox now and then, and only the next request makes a pool try again.
  bool eventually_refilled(const std::function<bool()>& condition) {
    return eventually([&] {
      const size_t failures = count_in_log("cannot fill the pool");
      if (std::exchange(refill_failures_, failures) < failures) expect_output("", run("pass"));
      return condition();
    });
  }

  // Starts the `sandhost` command as a second host, and returns its pid once its code is running.
  // If the backend has sessions, that host also has an open session and a pool.
  pid_t start_busy_host(const std::string& lease) {
    const std::string requests = scratch().write(
        "requests", R"~({"session": "s", "code": "sleep 60$((5)) & echo up", "language": "bash"}
{"session": "s", "code": "sleep 600", "language": "bash"})~");
    std::vector<std::string> command{build_tree() / "bin/sandhost", "batch", requests};
    if (!has("sessions")) command = {command[0], "run", "-l", "bash", "-c", "echo up; sleep 600"};
    command.insert(command.end(),
                   {"--config", chosen_backend().config_file, "--set", "lease=" + lease,
                    "--backend", backend_report().name, "--options", chosen_backend().options});
    const std::string output = scratch().path() / "output";
    const pid_t pid = start_program(command, output);
    EXPECT_TRUE(eventually([&] { return read_text(output).find("up") != std::string::npos; }));
    return pid;
  }

  void expect_no_growth_over(int runs) {
    SKIP_WITHOUT("sessions");
    fill_pool();
    const auto count = [] {
      const auto all = list_resources();
      return std::ranges::count_if(all, [](const std::string& each) { return each != "thread"; }) +
             std::ssize(engine_objects());
    };
    // A plugin may keep a few connections to its engine alive.
    const auto before = count() + (sandbox_lookup().witness.empty() ? 0 : 8);
    for (int i = 0; i < runs; ++i) {
      expect_output(
          "1\n",
          run(i % 10 ? "print(1)"
                     : "import os; os.system('sleep 600 >&- 2>&- &'); open('f', 'w'); print(1)"));
    }
    EXPECT_TRUE(eventually([&] { return count() <= before; })) << count() << " > " << before << "\n"
                                                               << describe_what_is_left();
  }

 private:
  size_t refill_failures_ = 0;
};

std::vector<pid_t> sandbox_processes(pid_t host = 0) {
  return processes_running(sandbox_lookup().sandbox_process, host);
}

void kill_all(const std::vector<pid_t>& pids) {
  for (const pid_t pid : pids) ::kill(pid, SIGKILL);
}

TEST_F(Lifetime, NothingFromOneRunShowsInTheNext) {
  for (int i = 0; i < 8; ++i) {
    expect_output("", run(R"(
import builtins, os, subprocess, tempfile
assert os.listdir() == ["main.py"] and "left" not in os.listdir(tempfile.gettempdir())
assert not hasattr(os, "left") and not hasattr(builtins, "left") and "LEFT" not in os.environ
open("left", "w"); open(tempfile.gettempdir() + "/left", "w")
os.left = builtins.left = os.environ["LEFT"] = "1")"));
  }
}

TEST_F(Lifetime, SandboxesShareNoRandomState) {
  SKIP_UNLESS_INSTALLED("numpy");
  configure({}, "preload: [random, numpy.random, ssl, uuid, tempfile]");
  std::set<std::string> seen;
  for (int i = 0; i < 4; ++i) {
    std::istringstream values(
        run("import numpy, os, random, ssl, tempfile, uuid\n"
            "print(random.random(), numpy.random.rand(), os.urandom(8).hex(), "
            "ssl.RAND_bytes(8).hex(), uuid.uuid4(), tempfile.mktemp()[-8:])")
            .out);
    for (std::string value; values >> value;) seen.insert(value);
  }
  EXPECT_EQ(seen.size(), 24U);
}

TEST_F(Lifetime, PreloadingNeverChangesAResult) {
  SKIP_WITHOUT("sessions");
  SKIP_UNLESS_INSTALLED("numpy");
  configure({}, "preload: [colorsys, numpy]");
  expect_output("True\n", run("import sys; print('numpy' in sys.modules)"));
  expect_output("300.0\n", run("import numpy; a = numpy.ones((300, 300)); print((a @ a)[0, 0])"));
  expect_output("mine\n", run(Request{.code = "import colorsys",
                                      .files = {{"colorsys.py", "print('mine')"}}}));
  expect_output("False\n", run(Request{.code = "import sys; print('numpy' in sys.modules)",
                                       .env = {{"OPENBLAS_NUM_THREADS", "1"}}}));
  expect_output("3\n", run(Request{.code = "import fresh; print(fresh.x)",
                                   .files = {{"fresh.py", "x = 3"}}}));
}

TEST_F(Lifetime, APreloadThatFailsIsNamed) {
  for (const bool warm : {true, false}) {
    configure({}, "preload: [json, no_such_module]", warm);
    expect_failure(Status::unavailable, "PreloadFailed", "no_such_module", run("print(1)"));
  }
}

TEST_F(Lifetime, DeadPooledSandboxesAndTemplatesAreReplacedUnnoticed) {
  SKIP_WITHOUT("sessions");
  SKIP_UNLESS_SEEN();
  fill_pool();
  // The first round kills the sandboxes. The second kills the waiting interpreters and the
  // template, which have "PARTS" in their command lines.
  for (const std::string& victims : {sandbox_lookup().sandbox_process, std::string("PARTS")}) {
    if (victims == "PARTS" && sandbox_lookup().sandbox_process != SandboxLookup().sandbox_process)
      break;
    expect_output("1\n", run("print(1)"));
    std::vector<pid_t> pids;
    ASSERT_TRUE(eventually_refilled([&] {
      pids = victims == "PARTS" ? processes_with(victims) : sandbox_processes();
      return pids.size() >= 4;
    })) << log();
    kill_all(pids);
    for (int i = 0; i < 3; ++i) {
      expect_output("1\n",
                    run(Request{.code = "print(open('in').read())", .files = {{"in", "1"}}}));
      expect_output("1\n", run("print(1)"));
    }
  }
}

TEST_F(Lifetime, CodeThatMayHaveStartedRunsAgainOnlyIfIdempotent) {
  SKIP_UNLESS_SEEN();
  configure("retry: {attempts: 2, backoff: 1ms}", {}, false);
  for (const bool idempotent : {false, true}) {
    Operation operation = host().start(
        Request{.code = "echo up; sleep 6; echo end", .language = "bash", .idempotent = idempotent},
        {.output = true});
    read_until(operation, "up");
    kill_all(sandbox_processes());
    const Result result = expect_status(idempotent ? Status::ok : Status::lost, operation.wait());
    EXPECT_EQ(result.attempts, idempotent ? 2U : 1U);
    EXPECT_EQ(result.out, idempotent ? "up\nend\n" : "up\n");
  }
}

TEST_F(Lifetime, CodeThatHasCalledAToolNeverRunsAgain) {
  SKIP_UNLESS_SEEN();
  configure("retry: {attempts: 2, backoff: 1ms}", {}, false);
  Operation operation =
      host().start(Request{.code = "pay()", .idempotent = true, .tools = {{.name = "pay"}}},
                   {.tool_calls = true});
  if (!operation.next_call()) {
    expect_status(Status::rejected, operation.wait());
    GTEST_SKIP() << "the backend has no live stream";
  }
  kill_all(sandbox_processes());
  // A second run would call again, and wait for an answer.
  while (const auto call = operation.next_call()) ASSERT_TRUE(call->is_withdrawn);
  EXPECT_EQ(expect_status(Status::lost, operation.wait()).attempts, 1U);
}

TEST_F(Lifetime, ManyRunsLeaveNothing) {
  expect_no_growth_over(20);
}

TEST_F(Lifetime, SlowAThousandRunsLeaveNothing) {
  expect_no_growth_over(1000);
}

TEST_F(Lifetime, EvenFilesThatResistAreRemoved) {
  expect_status(
      Status::ok,
      run("import os\nfor _ in range(200): os.mkdir('d'); os.chdir('d')\nos.mkdir('shut'); "
          "open('shut/f', 'w').close(); os.chmod('shut', 0)"));
}

TEST_F(Lifetime, ClosingTheHostEndsEverything) {
  SKIP_WITHOUT("sessions");
  const std::vector<pid_t> earlier = descendants();
  const Session session = host().open_session();
  Operation fresh =
      host().start(Request{.code = "echo up; sleep 600", .language = "bash"}, {.output = true});
  Operation cell =
      session.start(Request{.code = "import time; print('up'); time.sleep(600)"}, {.output = true});
  read_until(fresh, "up");
  read_until(cell, "up");
  host().close();
  expect_status(Status::cancelled, fresh.wait());
  expect_status(Status::cancelled, cell.wait());
  expect_failure(Status::rejected, "HostClosed", "", session.run("1"));
  EXPECT_THAT(descendants(), ::testing::IsSubsetOf(earlier));
}

TEST_F(Lifetime, AKilledHostLeavesNothing) {
  SKIP_UNLESS_SEEN();
  scratch();
  const auto before = list_resources();
  // A resumable guest cannot tell a dead host from a broken stream, and waits out its lease.
  const pid_t killed = start_busy_host(has(SANDHOST_ABILITY_RESUMABLE) ? "5s" : "600s");
  host().collect_garbage(backend_report().name);
  EXPECT_FALSE(sandbox_processes(killed).empty()) << "a live host's sandbox was collected";
  host().close();
  ::kill(killed, SIGKILL);
  std::vector<std::string> left;
  eventually([&] {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    left.clear();
    std::ranges::set_difference(list_resources(killed), before, std::back_inserter(left));
    return left.empty();
  });
  EXPECT_THAT(left, ::testing::IsEmpty()) << describe_what_is_left(killed);
  // Without live input the guest cannot tell that its host has died, so code runs until its
  // timeout.
  if (has("live_input")) {
    EXPECT_TRUE(eventually([&] { return sandbox_processes(killed).empty(); }))
        << describe_what_is_left(killed);
  }
  EXPECT_EQ(configure({}).collect_garbage(backend_report().name).at(0).problem, "");
  EXPECT_TRUE(eventually([&] { return engine_objects(killed).empty(); }))
      << describe_what_is_left(killed);
  expect_output("1\n", run("print(1)"));
}

TEST_F(Lifetime, CodeStopsWhenItsHostFallsSilent) {
  SKIP_WITHOUT("live_input");
  SKIP_UNLESS_SEEN();
  const pid_t frozen = start_busy_host("3s");
  EXPECT_FALSE(sandbox_processes(frozen).empty());
  ::kill(frozen, SIGSTOP);
  EXPECT_TRUE(eventually([&] {
    return sandbox_processes(frozen).empty() && processes_with("sleep 605", frozen).empty();
  })) << describe_what_is_left(frozen);
  ::kill(frozen, SIGCONT);
  ::waitpid(frozen, nullptr, 0);

  configure("lease: 2s");
  expect_output("", run("import time; time.sleep(2.6)"));
}

}  // namespace
}  // namespace sandhost::testing

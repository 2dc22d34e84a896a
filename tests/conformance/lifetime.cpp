// Promises 2, 3 and 5: every sandbox is fresh, code runs at most once, and nothing is left.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <set>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Lifetime : public HostTest {
 protected:
  void await_pool(size_t fills = 4) {
    ASSERT_TRUE(eventually([&] { return count_in_log("ready in the pool") >= fills; })) << log();
  }

  void expect_no_growth_over(int runs) {
    configure("log_level: debug");
    await_pool();
    const auto count = [] {
      const auto all = belongings();
      return std::ranges::count_if(all, [](const std::string& each) { return each != "thread"; });
    };
    const auto before = count();
    for (int i = 0; i < runs; ++i) {
      expect_output(
          "1\n",
          run(i % 10 ? "print(1)"
                     : "import os; os.system('sleep 600 >&- 2>&- &'); open('f', 'w'); print(1)"));
    }
    EXPECT_TRUE(eventually([&] { return count() <= before; })) << count() << " > " << before;
  }
};

void kill_all(const std::vector<pid_t>& pids) {
  for (const pid_t pid : pids) ::kill(pid, SIGKILL);
}

pid_t start_command_line(std::vector<std::string> arguments) {
  const HostOptions& chosen = chosen_backend();
  arguments.insert(arguments.begin(), build_tree() / "bin/sandhost");
  arguments.insert(arguments.end(), {"--config", chosen.config_file, "--backend", chosen.backend});
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](std::string& each) { return each.data(); });
  posix_spawn_file_actions_t quiet{};
  ::posix_spawn_file_actions_init(&quiet);
  ::posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t pid = 0;
  EXPECT_EQ(::posix_spawn(&pid, pointers[0], &quiet, nullptr, pointers.data(), environ), 0);
  ::posix_spawn_file_actions_destroy(&quiet);
  return pid;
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
  configure({}, "preload: [colorsys, numpy]");
  expect_output("True\n", run("import sys; print('numpy' in sys.modules)"));
  expect_output("1000.0\n",
                run("import numpy; a = numpy.ones((1000, 1000)); print((a @ a)[0, 0])"));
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
  configure("log_level: debug");
  await_pool();
  for (const char* victims : {"sandhost-guest --", "PARTS"}) {
    expect_output("1\n", run("print(1)"));
    std::vector<pid_t> pids;
    ASSERT_TRUE(eventually([&] { return (pids = descendants_with(victims)).size() >= 4; }));
    kill_all(pids);
    for (int i = 0; i < 6; ++i) expect_output("1\n", run("print(1)"));
  }
}

TEST_F(Lifetime, CodeThatMayHaveStartedRunsAgainOnlyIfIdempotent) {
  configure("retry: {attempts: 2, backoff: 1ms}", {}, false);
  for (const bool idempotent : {false, true}) {
    Operation operation = host().start(
        Request{.code = "echo up; sleep 1; echo end", .language = "bash", .idempotent = idempotent},
        {.output = true});
    read_until(operation, "up");
    kill_all(descendants_with("sandhost-guest --"));
    const Result result = expect_status(idempotent ? Status::ok : Status::lost, operation.wait());
    EXPECT_EQ(result.attempts, idempotent ? 2U : 1U);
    EXPECT_EQ(result.out, idempotent ? "up\nend\n" : "up\n");
  }
}

TEST_F(Lifetime, ManyRunsLeaveNothing) {
  expect_no_growth_over(60);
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
  EXPECT_TRUE(descendants().empty());
}

TEST_F(Lifetime, AKilledHostLeavesNothing) {
  const std::string requests = scratch().write(
      "requests", R"~({"code": "sleep 60$((5)) & sleep 600", "language": "bash"})~");
  const auto before = belongings();
  const pid_t killed = start_command_line({"batch", requests});
  ASSERT_TRUE(eventually([] { return !descendants_with("sleep 605").empty(); }));
  ::kill(killed, SIGKILL);
  EXPECT_TRUE(eventually([&] {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    return belongings(killed) == before;
  })) << ::testing::PrintToString(belongings(killed));
  expect_output("1\n", run("print(1)"));
}

TEST_F(Lifetime, CodeStopsWhenItsHostFallsSilent) {
  const std::string requests =
      scratch().write("requests", R"~({"code": "sleep 60$((6))", "language": "bash"})~");
  const std::string config =
      scratch().write("config.yaml", read_text(chosen_backend().config_file) + "\nlease: 1s\n");
  const std::string usual = std::exchange(chosen_backend().config_file, config);
  const pid_t frozen = start_command_line({"batch", requests});
  chosen_backend().config_file = usual;
  ASSERT_TRUE(eventually([] { return !descendants_with("sleep 606").empty(); }));
  ::kill(frozen, SIGSTOP);
  EXPECT_TRUE(eventually([] { return descendants_with("sleep 606").empty(); }));
  ::kill(frozen, SIGCONT);
  ::waitpid(frozen, nullptr, 0);
  configure("lease: 1s");
  expect_output("", run("import time; time.sleep(1.5)"));
}

}  // namespace
}  // namespace sandhost::testing

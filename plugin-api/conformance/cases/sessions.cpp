// Tests a session's cells: their state, interruption, displays and expiry.
#include <future>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Cells = SessionTest;

// Returns the result's only display in this MIME type. If there is none, returns the whole result
// as JSON, so that the failed comparison shows it.
std::string value_of(const Result& result, const std::string& mime_type = "text/plain") {
  if (result.displays.size() != 1 || !result.displays[0].contains(mime_type)) {
    return to_json(result);
  }
  return result.displays[0].at(mime_type);
}

// Runs a cell, cancels it once it has printed "up", and returns its result.
Result interrupt(const Session& session, const std::string& code,
                 const std::string& language = {}) {
  Operation operation =
      session.start(Request{.code = code, .language = language}, {.output = true});
  read_until(operation, "up");
  operation.cancel();
  return expect_status(Status::cancelled, operation.wait());
}

TEST_F(Cells, PythonKeepsItsStateThroughErrors) {
  const Session session = host().open_session();
  expect_output(
      "", session.run("import os; n = 41; os.mkdir('d'); os.chdir('d')\ndef f(): return n / 0"));
  const Result failed = expect_failure(Status::error, "ZeroDivisionError", "", session.run("f()"));
  expect_contains(failed.error.value_or(Failure()).traceback, "def f(): return n / 0");
  expect_failure(Status::error, "SystemExit", "", session.run("exit(2)"));
  expect_output("", session.run("import sys; sys.stdout.close(); sys.exit(0)"));
  expect_output("1\n", session.run("print(1)"));
  expect_failure(Status::error, "SyntaxError", "", session.run("def ("));
  expect_failure(Status::error, "EOFError", "", session.run("input()"));
  EXPECT_EQ(value_of(expect_output("", session.run("n + 1, os.getcwd()[-2:]"))), "(42, '/d')");
}

TEST_F(Cells, InputAndVariablesLastOneRun) {
  const Session session = host().open_session({.env = {{"ALL", "a"}}});
  const std::map<std::string, std::string> echoes{
      {"python",
       "import os, sys; print(sys.stdin.read() + os.getenv('ONE', '') + os.getenv('ALL'))"},
      {"bash", "echo $(cat)$ONE$ALL"},
      {"javascript",
       "console.log(require('fs').readFileSync(0) + (process.env.ONE ?? '') + process.env.ALL)"}};
  for (const auto& [language, code] : echoes) {
    if (language == "javascript" && !is_installed("node")) continue;
    expect_output("éoa\n",
                  session.run(Request{
                      .code = code, .language = language, .input = "é", .env = {{"ONE", "o"}}}));
    expect_output("a\n", session.run(Request{.code = code, .language = language}));
  }
}

TEST_F(Cells, BashKeepsItsState) {
  const Session session = host().open_session({.language = "bash"});
  expect_output(
      "",
      session.run(
          "declare x=é; f() { echo $x ${PWD##*/}; }; mkdir d; cd d; exec 10>lock; sleep 600 &"));
  const Result exited =
      expect_status(Status::error, session.run("g() { exit 3; echo no; }; g; echo no"));
  EXPECT_EQ(exited.exit_code, 3);
  EXPECT_EQ(exited.out + expect_status(Status::error, session.run("set -e; false; echo no")).out,
            "");
  expect_status(Status::error, session.run("set +e\nif then"));
  EXPECT_EQ(interrupt(session, "echo up; while :; do :; done; echo no").out, "up\n");
  EXPECT_EQ(interrupt(session, "sh -c 'echo up; exec sleep 607'; echo no").out, "up\n");
  expect_output("é d\n", session.run("f; kill -0 $!"));
  EXPECT_TRUE(eventually([] { return processes_with("sleep 607").empty(); }));
}

TEST_F(Cells, JavaScriptKeepsItsState) {
  SKIP_UNLESS_INSTALLED("node");
  const Session session = host().open_session({.language = "javascript"});
  expect_output("", session.run("let n = 1"));
  expect_output("", session.run("let n = await Promise.resolve(41)"));
  expect_failure(Status::error, "TypeError", "null", session.run("null.x"));
  expect_failure(Status::error, "Error", "ENOENT",
                 session.run("(async () => require('fs').promises.readFile('no'))()"));
  for (const char* line : {"a", "b"}) {
    expect_output(
        line,
        session.run(Request{
            .code = "for await (const piece of process.stdin) void process.stdout.write(piece)",
            .input = line}));
  }
  for (int i = 0; i < 10; ++i) interrupt(session, "console.log('up'); for (;;);");
  interrupt(session, "await new Promise(() => setTimeout(console.log, 1, 'up'))");
  EXPECT_EQ(value_of(session.run("({ answer: n + 1 })")), "{ answer: 42 }");
}

TEST_F(Cells, AnInterruptDoesNotTakeANewThreadForAProcess) {
  const Session session = host().open_session();
  const Result result = interrupt(session, R"(import threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print('up'); time.sleep(600))");
  EXPECT_FALSE(result.state_lost);
}

// Blocking SIGINT in the main thread imitates a signal that arrives just before a sleep begins.
// Python records such a signal, but the sleep is not woken.
TEST_F(Cells, AnInterruptThatAnotherThreadTakesStillEndsASleepAndComesOnce) {
  const Session session = host().open_session();
  const Result result = interrupt(session, R"(import signal, threading, time, traceback
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
try: threading.Timer(0.1, print, ['up']).start(); time.sleep(600)
finally: time.sleep(0.3); print('tidied'))");
  EXPECT_FALSE(result.state_lost);
  EXPECT_EQ(result.out, "up\ntidied\n");
}

TEST_F(Cells, AnInterruptKeepsTheStateAndOlderProcesses) {
  const Session session = host().open_session();
  expect_output(
      "",
      session.run("import subprocess, time; n = 41; server = subprocess.Popen(['sleep', '600'])"));
  EXPECT_FALSE(expect_status(Status::timeout,
                             session.run(Request{.code = "while True: pass", .timeout = 200ms}))
                   .state_lost);
  interrupt(session, "subprocess.run('echo up; sleep 608; touch late', shell=True)");
  EXPECT_TRUE(eventually([] { return processes_with("sleep 608").empty(); }));
  EXPECT_TRUE(expect_output("42 None\n", session.run("print(n + 1, server.poll())")).files.empty());
}

TEST_F(Cells, LostStateIsReportedAndFilesStay) {
  const Session session = host().open_session({.limits = where_enforced({.memory = 128 << 20})});
  session.write_file("kept", "text");
  EXPECT_TRUE(
      expect_status(Status::error, session.run("n = 41; import os; os._exit(1)")).state_lost);
  const Result next = expect_failure(Status::error, "NameError", "", session.run("print(n + 1)"));
  EXPECT_TRUE(next.state_lost);
  expect_contains(to_json(next), "state was lost");
  EXPECT_TRUE(
      interrupt(session,
                "import signal; signal.signal(2, signal.SIG_IGN); print('up')\nwhile True: pass")
          .state_lost);
  if (enforces("memory")) {
    EXPECT_TRUE(expect_status(Status::out_of_memory, session.run("b'x' * (1 << 30)")).state_lost);
  }

  const Result pid = session.run("import os; print(os.getpid(), end='')");
  expect_output(
      "",
      session.run(Command{
          .arguments = {"sh", "-c", "kill -9 $0; while kill -0 $0 2>&-; do :; done", pid.out}}));
  EXPECT_TRUE(expect_output("text\n", session.run("print(open('kept').read())")).state_lost);
  EXPECT_FALSE(session.run("1").state_lost);
}

TEST_F(Cells, APlotComesBackOnce) {
  SKIP_UNLESS_INSTALLED("matplotlib");
  const Session session = host().open_session();
  EXPECT_THAT(value_of(session.run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"),
                       "image/png"),
              ::testing::StartsWith("iVBOR"));
  EXPECT_TRUE(expect_output("0\n", session.run("print(0)")).displays.empty());
  EXPECT_THAT(value_of(session.run("figure, axes = plt.subplots(); figure"), "image/png"),
              ::testing::StartsWith("iVBOR"));
  EXPECT_EQ(session.run("for _ in range(2): plt.figure(); plt.plot([1])").displays.size(), 2U);
}

TEST_F(Cells, RichValues) {
  SKIP_UNLESS_INSTALLED("pandas");
  SKIP_UNLESS_INSTALLED("PIL");
  const Session session = host().open_session();
  const Result frame = session.run("import pandas; pandas.DataFrame({'a': [1]})");
  EXPECT_EQ(value_of(frame), "   a\n0  1");
  expect_contains(value_of(frame, "text/html"), "<table");
  EXPECT_THAT(value_of(session.run("from PIL import Image; Image.new('RGB', (2, 2))"), "image/png"),
              ::testing::StartsWith("iVBOR"));
  const Result custom = session.run(
      "class A:\n  def _repr_json_(s): return {'a': [1]}\n  def _repr_latex_(s): return '$x$'\n  "
      "def _repr_html_(s): 1/0\ndisplay(A())");
  EXPECT_EQ(value_of(custom, "text/latex"), "$x$");
  expect_contains(to_json(custom), R"("application/json":{"a":[1]})");
  expect_contains(expect_output("", session.run("'x' * (40 << 20)")).warnings.at(0),
                  "display was dropped");
}

TEST_F(Cells, OutputBetweenCellsHasTheUsualLimitAndNote) {
  // Each program waits in the background for the file `go`, prints SIZE bytes, and then renames
  // `go` to `over`.
  const std::map<std::string, std::string> printers{
      {"python", R"(
import os, threading, time
def work():
    while not os.path.exists('go'): time.sleep(0.01)
    print('<' + 'x' * (SIZE - 2), end='>', flush=True)
    os.rename('go', 'over')
threading.Thread(target=work).start())"},
      {"bash",
       "(until [ -e go ]; do sleep 0.01; done; printf '<%*s>' $((SIZE - 2)); mv go over) &"},
      {"javascript", R"(
var timer = setInterval(() => {
  if (!require('fs').existsSync('go')) return;
  clearInterval(timer);
  process.stdout.write('<' + 'x'.repeat(SIZE - 2) + '>');
  require('fs').renameSync('go', 'over');
}, 10);)"}};
  const Command wait_for_printer{.arguments = {"sh", "-c", "until rm over; do sleep 0.01; done"}};
  const Session session = host().open_session({.limits = {.output = 300000}});
  for (const auto& [language, printer] : printers) {
    if (language == "javascript" && !is_installed("node")) continue;
    for (const size_t size : {300000U, 900000U}) {
      std::string code = printer;
      code.replace(code.find("SIZE"), 4, std::to_string(size));
      expect_output("", session.run(Request{.code = code, .language = language}));
      session.write_file("go", "");
      expect_status(Status::ok, session.run(wait_for_printer));
      const Result next = session.run(Request{.language = language});
      const std::string note =
          size == 300000 ? ""
                         : "\n[... " + std::to_string(next.out_dropped) + " bytes dropped ...]\n";
      EXPECT_TRUE(next.out.starts_with('<') && next.out.ends_with('>')) << language;
      EXPECT_NE(next.out.find(note), std::string::npos) << language;
      EXPECT_LE(next.out.size(), 300000U) << language;
      EXPECT_EQ(next.out.size() - note.size() + next.out_dropped, size) << language;
    }
  }
}

TEST_F(Cells, StoppingACommandKillsItsOrphans) {
  const Session session = host().open_session({.language = "bash"});
  Operation command = session.start(
      Command{.arguments = {"sh", "-c", "(sleep 605 & echo $! >orphan); echo up; sleep 605"}},
      {.output = true});
  read_until(command, "up");
  command.cancel();
  expect_status(Status::cancelled, command.wait());
  EXPECT_TRUE(eventually([&] { return !session.run("kill -0 $(cat orphan)").ok(); }));
}

TEST_F(Cells, OutputNeverCrossesBetweenSessions) {
  // A future hands a caller's exception to the case. In a bare thread, it would end the suite.
  std::vector<std::future<void>> callers(16);
  const Host& shared = host();
  for (size_t id = 0; id < callers.size(); ++id) {
    callers[id] = std::async(std::launch::async, [&shared, line = std::to_string(id)] {
      std::string expected;
      for (int i = 0; i < 1000; ++i) expected += line + "\n";
      // The other sandboxes are starting meanwhile, which can take minutes on a small machine.
      const Request cell{.code = "for _ in range(1000): print(" + line + ")", .timeout = 5min};
      expect_output(expected, shared.open_session().run(cell));
    });
  }
  for (std::future<void>& caller : callers) caller.get();
}

TEST_F(Cells, RunsKeepTheirOrderAndABusySessionDelaysNoOther) {
  const Session busy = host().open_session();
  Operation first = busy.start(
      Request{.code = "import os, time; n = 1\nwhile not os.path.exists('go'): time.sleep(0.01)"});
  Operation second = busy.start(Request{.code = "print(n)"});
  expect_output("1\n", host().open_session().run("print(1)"));
  EXPECT_TRUE(host().diagnose(backend_report().name).usable);
  EXPECT_FALSE(second.wait_for(Operation::Event::finished, 0ms));
  busy.write_file("go", "");
  expect_output("1\n", second.wait());
}

TEST_F(Cells, AMissingSessionSaysWhy) {
  // max_lifetime must leave time for two sessions to open, so it is scaled to the engine's speed.
  const auto began = std::chrono::steady_clock::now();
  configure({}, {}, false).open_session().close();
  const auto lifetime = (2s + 4 * (std::chrono::steady_clock::now() - began)) / 1s + 1;
  configure(
      "{log_level: debug, sessions: {when_idle: end, idle_timeout: 1s, max_open: 2, "
      "max_lifetime: " +
      std::to_string(lifetime) + "}}");
  expect_failure(Status::rejected, "UnknownSession", "'nope'", run(Request{.session = "nope"}));
  const Session closed = host().open_session();
  closed.close();
  expect_failure(Status::rejected, "SessionClosed", "", closed.run("1"));

  const Session old = host().open_session();
  Operation outlived = old.start(Request{.code = "import time; time.sleep(600)", .timeout = 600s});
  const Session idle = host().open_session();
  expect_failure(Status::rejected, "TooManySessions", "max_open", run(OpenSession{}));
  expect_failure(Status::lost, "SandboxLost", "max_lifetime", outlived.wait());
  expect_failure(Status::rejected, "SessionExpired", "max_lifetime", old.run("1"));
  expect_failure(Status::rejected, "SessionExpired", "idle_timeout",
                 idle.run(Request{.opens_session = true}));
}

TEST_F(Cells, AStaleHandleLeavesANewSessionOfItsNameAlone) {
  Session session = host().open_session({.session = "name"});
  session.close();
  session = host().open_session({.session = "name"});
  expect_output("1\n", session.run("print(1)"));
}

TEST_F(Cells, ARequestOpensAndClosesItsSessionAroundOtherWork) {
  Operation first = host().start(Request{.code = "until [ -e go ]; do sleep 0.01; done",
                                         .language = "bash",
                                         .session = "s",
                                         .opens_session = true});
  expect_status(Status::ok, run(WriteFile{.path = "go", .session = "s"}));
  expect_status(Status::ok, first.wait());
  expect_failure(Status::rejected, "NotADirectory", "",
                 run(Request{.session = "s", .files = {{"go/x", ""}}, .closes_session = true}));
  expect_failure(Status::rejected, "SessionClosed", "", run(Request{.session = "s"}));
}

TEST_F(Cells, ACellNeverRunsTwiceWhateverGarblesItsDriver) {
  const Session session = host().open_session();
  session.run(
      "import os, threading, time\ndef garble(): time.sleep(0.1); os.write(255, b'junk\\n'); "
      "open('log', 'w')\nthreading.Thread(target=garble).start()");
  ASSERT_TRUE(eventually([&] { return !session.list_files().empty(); }));
  session.run("with open('log', 'a') as log: log.write('x')");
  EXPECT_EQ(session.read_file("log"), "x");
}

TEST_F(Cells, ASessionsLimitsAreFixed) {
  const Session session = host().open_session();
  expect_failure(Status::rejected, "BadRequest", "fixed",
                 session.run(Request{.limits = {.memory = 64 << 20}}));
  expect_failure(Status::rejected, "SessionExists", "", run(OpenSession{.session = session.id()}));
}

TEST_F(Cells, SlowFiveHundredStayOpen) {
  // Where sessions are not forked, 500 copies of IPython would take 12 GiB.
  configure("env: {SANDHOST_IPYTHON: '0'}");
  std::vector<Session> sessions;
  sessions.reserve(500);
  for (int i = 0; i < 500; ++i) {
    expect_output("", sessions.emplace_back(host().open_session()).run("n = " + std::to_string(i)));
  }
  for (size_t i = 0; i < sessions.size(); ++i) {
    expect_output(std::to_string(i) + "\n", sessions[i].run("import os; os.system(f'echo {n}');"));
  }
}

}  // namespace
}  // namespace sandhost::testing

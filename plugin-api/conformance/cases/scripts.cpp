// Tests that a run behaves as `python3 main.py`, `bash main.sh` or `node main.js` does.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

// Runs each case twice, with a pooled sandbox and with a cold start. The results must be the same.
class Script : public HostTest, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    HostTest::SetUp();
    if (!GetParam()) SKIP_WITHOUT("sessions") << ", so every start is cold";
    configure({}, {}, GetParam());
  }
};
INSTANTIATE_TEST_SUITE_P(, Script, ::testing::Bool(),
                         [](const auto& warm) { return warm.param ? "Warm" : "Cold"; });

TEST_P(Script, SaysWhereItRan) {
  const Result result = expect_output("42\n", run(Request{.code = "print(6*7)", .id = "a"}));
  EXPECT_EQ(result.id, "a");
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.attempts, 1U);
  EXPECT_EQ(result.isolation, backend_report().isolation);
  EXPECT_TRUE(result.err.empty() && result.files.empty() && result.displays.empty() &&
              !result.error);
}

TEST_P(Script, IsTheMainModule) {
  expect_output("1\n", run("if __name__ == '__main__': print(1)"));
  expect_output("2\n", run("k = 2; f = lambda: k; print(f())"));
  expect_output("['main.py'] True ['main.py'] True []\n", run(R"(
print(__import__("sys").argv, end=" ")
extra = [name for name in dir() if not name.startswith("__")]
import os, sys
print(sys.path[0] == os.getcwd(), os.listdir(), open(__file__).read().startswith("\nprint"), extra))"));
  expect_output("<class 'int'>\n", run("def f(x: int): pass\nprint(f.__annotations__['x'])"));
  expect_output("", run("6 * 7"));
  expect_output("True\n", run("import os; print(os.stat('.').st_uid == os.getuid())"));
}

TEST_P(Script, AWarningIsNotAFailure) {
  EXPECT_EQ(expect_output("7\n", run("import logging; logging.warning('w'); print(7)")).err,
            "WARNING:root:w\n");
}

TEST_P(Script, ExitCodesAreReal) {
  EXPECT_EQ(expect_status(Status::error, run("import os; os._exit(3)")).exit_code, 3);
  EXPECT_EQ(expect_status(Status::error, run("raise SystemExit(260)")).exit_code, 4);
  EXPECT_EQ(expect_status(Status::error, run("raise SystemExit('why')")).err, "why\n");
  expect_output("", run("exit()"));
  EXPECT_EQ(
      expect_failure(Status::error, "Signal", "11", run("import os; os.kill(os.getpid(), 11)"))
          .exit_code,
      139);
}

TEST_P(Script, AnErrorHasOnlyTheUsersFrames) {
  const Result result = expect_failure(Status::error, "JSONDecodeError", "Expecting",
                                       run("import json\ndef f():\n    json.loads('{')\nf()"));
  const std::string traceback = result.error.value_or(Failure()).traceback;
  expect_contains(traceback, "main.py\", line 3, in f\n    json.loads('{')");
  EXPECT_EQ(traceback.find("decoder.py"), std::string::npos);
  expect_contains(result.err, "decoder.py");
  EXPECT_EQ((traceback + result.err).find("<sandhost>"), std::string::npos);
  expect_contains(expect_failure(Status::error, "SyntaxError", "", run("def (")).err, "line 1");
  expect_failure(Status::error, "E", "failed",
                 run("class E(Exception):\n  def __str__(s): 1/0\nraise E"));
}

TEST_P(Script, BytesSurvive) {
  expect_contains(to_json(expect_output("a\xFE"
                                        "b",
                                        run(R"(import os; os.write(1, b"a\xfeb"))"))),
                  "\"a\xEF\xBF\xBD"
                  "b\"");
  expect_output("{\"ok\": true} é\n", run(R"(print('{"ok": true} é'))"));
  const std::string input("\0\xFF\r\n", 4);
  expect_output(input,
                run(Request{.code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
                            .input = input}));
}

TEST_P(Script, APromptWithNoInputFailsAtOnce) {
  expect_failure(Status::error, "EOFError", "", run("input('name?')"));
}

TEST_P(Script, LargeInputPassesAndUnreadInputIsHarmless) {
  SKIP_WITHOUT("live_input");
  const std::string input(10 << 20, 'x');
  expect_output("10485760\n",
                run(Request{.code = "import sys; print(len(sys.stdin.read()))", .input = input}));
  expect_output("1\n", run(Request{.code = "print(1)", .input = input}));
}

TEST_P(Script, OutputIsLiveAndInputIsInteractive) {
  SKIP_WITHOUT("live_input");
  Operation operation = host().start(Request{.code = "print(1); print(input() * 2)"},
                                     {.input = true, .output = true});
  read_until(operation, "1\n");
  operation.write("ab\n");
  expect_output("1\nabab\n", operation.wait());
}

TEST_P(Script, VariablesArriveAsText) {
  expect_output("$(x) 'a=b'\n\n", run(Request{.code = "import os; print(os.environ['V'])",
                                              .env = {{"V", "$(x) 'a=b'\n"}}}));
  expect_output("1 JST\n",
                run(Request{.code = "import sys, time; print(sys.flags.optimize, time.tzname[0])",
                            .env = {{"PYTHONOPTIMIZE", "1"}, {"TZ", "JST-9"}}}));
}

TEST_P(Script, ExitJoinsThreadsRunsHandlersAndFlushesFiles) {
  const Result result = expect_output("thread\natexit\ndel\n", run(R"(
import atexit, threading, time
class Last:
    def __del__(self): print("del")
last = Last()
unclosed = open("kept.txt", "w"); unclosed.write("text")
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start())"));
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_EQ(result.files[0].content, "text");
  const Result zipped =
      run("import signal, zipfile; signal.signal(15, lambda *_: 0)\nz = zipfile.ZipFile('z', 'w'); "
          "z.writestr('a', '')");
  expect_contains(zipped.files.at(0).content, "PK\x05\x06");
  expect_output("c\n", run("import ctypes; ctypes.CDLL(None).puts(b'c')"));
}

TEST_P(Script, OrdinaryProgramsWork) {
  expect_output("[0, 1, 4] sub 7 (2,) forked parent\n", run(R"(
import asyncio, concurrent.futures, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
with concurrent.futures.ThreadPoolExecutor() as pool: print(list(pool.map(pow, range(3), [2] * 3)), end=" ")
print(subprocess.check_output([sys.executable, "-c", "print('sub') "], text=True).strip(), end=" ")
print(asyncio.run(asyncio.sleep(0, 7)), end=" ")
with tempfile.TemporaryDirectory() as folder:
    db = sqlite3.connect(folder + "/db"); db.execute("create table t as select 2"); db.commit()
    os.chmod(folder + "/db", 0o600); shutil.copy2(folder + "/db", "copy"); os.mkdir("d"); os.rename("copy", "d/db")
    pathlib.Path("d/db").touch()
print(sqlite3.connect("d/db").execute("select * from t").fetchone(), end=" ", flush=True)
child = subprocess.Popen(["sleep", "60"]); child.terminate(); assert child.wait() == -15
if os.fork() == 0: print("forked", end=" ")
else: os.wait(); print("parent"))"));
}

TEST_P(Script, NumpyAndPandasWork) {
  SKIP_UNLESS_INSTALLED("pandas");
  expect_output("1 3.0\n", run("import numpy, pandas; print(pandas.DataFrame({'a': "
                               "[1]}).sum()['a'], numpy.ones(3) @ numpy.ones(3))"));
}

TEST_P(Script, SocketsWorkOnItsOwnLoopback) {
  SKIP_WITHOUT("loopback");
  expect_output("b'hi'\n", run(R"(
import socket
server = socket.create_server(("localhost", 0))
socket.create_connection(server.getsockname()).sendall(b"hi")
print(server.accept()[0].recv(2)))"));
}

TEST_P(Script, MultiprocessingWorks) {
  SKIP_WITHOUT("own_root");
  expect_output("[1, 4]\n[1, 4]\n", run(R"(
import multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2) as pool: print(pool.map(square, [1, 2])))"));
}

TEST_P(Script, BashAndJavaScript) {
  SKIP_UNLESS_INSTALLED("node");
  const Result bash =
      expect_status(Status::error, run(Request{.code = "cat; echo $V >/dev/stderr; exit 4",
                                               .language = "bash",
                                               .input = "in",
                                               .env = {{"V", "v"}}}));
  EXPECT_EQ(bash.out + bash.err, "inv\n");
  EXPECT_EQ(bash.exit_code, 4);
  expect_output("1\n2\n", run(Request{.code = "setTimeout(() => console.log(2)); console.log(1)",
                                      .language = "javascript",
                                      .limits = where_enforced({.memory = 256 << 20})}));
  expect_contains(
      expect_status(Status::error, run(Request{.code = "null.x", .language = "js"})).err,
      "TypeError");
}

TEST_P(Script, AnotherLanguageIsConfig) {
  SKIP_UNLESS_INSTALLED("perl");
  configure(
      "languages: {perl: {command: [perl, '{file}'], file: main.pl}, none: {command: "
      "[no-such-program]}}",
      {}, GetParam());
  expect_output("main.pl", run(Request{.code = "print $0", .language = "perl"}));
  expect_failure(Status::unavailable, "NotFound", "no-such-program",
                 run(Request{.language = "none"}));
}

TEST_P(Script, OnlyChangedFilesComeBack) {
  const std::string bytes("a,b\n\0\xFF", 6);
  const Result result = expect_output(
      "", run(Request{.code = "import shutil, helper; shutil.copy('data/in.csv', 'out.csv'); "
                              "open('same', 'r+').write('y')",
                      .files = {{"data/in.csv", bytes}, {"helper.py", ""}, {"same", "x"}}}));
  ASSERT_EQ(result.files.size(), 2U);
  EXPECT_EQ(result.files[0].path + " " + result.files[0].mime_type, "out.csv text/csv");
  EXPECT_EQ(result.files[0].content, bytes);
  EXPECT_EQ(result.files[1].content, "y");
}

TEST_P(Script, AnInputMayHaveAnyName) {
  expect_output("mine theirs\n",
                run(Request{.code = "import main, ctypes; print(main.x, ctypes.x)",
                            .files = {{"main.py", "x = 'mine'"}, {"ctypes.py", "x = 'theirs'"}}}));
  expect_output(
      "1", run(Request{.code = "cat -- ./-*", .language = "bash", .files = {{"-é $(x)\n'", "1"}}}));
}

TEST_P(Script, LargeContentPasses) {
  SKIP_WITHOUT("live_input");
  std::string content(20 << 20, '\0');
  for (size_t i = 0; i < content.size(); ++i) content[i] = static_cast<char>(i * 2654435761U >> 13);
  const std::string code = "import shutil; shutil.copy('in', 'out')\n#" + std::string(300'000, 'x');
  const Result result = expect_output("", run(Request{.code = code, .files = {{"in", content}}}));
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_TRUE(result.files[0].content == content);
}

TEST_P(Script, WhatABackendLacksIsRefusedByName) {
  if (has("sessions")) GTEST_SKIP() << "it lacks nothing that could be asked for";
  expect_failure(Status::rejected, "Refused", "no sessions", run(OpenSession{}));
  expect_failure(Status::rejected, "Refused", "at most",
                 run(Request{.input = std::string(4 << 20, 'x')}));
}

TEST_P(Script, LargeCodeRunsAndLargeFilesComeBack) {
  const Result result = expect_output(
      "", run("open('out', 'wb').write(bytes(range(256)) * 20000)\n#" + std::string(300'000, 'x')));
  EXPECT_EQ(result.files.at(0).content.size(), 5'120'000U);
}

TEST_P(Script, APlotNeedsNoSetUp) {
  SKIP_UNLESS_INSTALLED("matplotlib");
  const Result result =
      expect_output("", run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); "
                            "plt.tight_layout(); plt.savefig('p.png')"));
  ASSERT_EQ(result.displays.size(), 1U);
  EXPECT_TRUE(decode_base64(result.displays[0].at("image/png")).starts_with("\x89PNG"));
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_GT(result.files[0].content.size(), 8000U) << "a blank picture is smaller";
}

using Slow = HostTest;

TEST_F(Slow, SilenceIsNotTheEnd) {
  expect_output(
      "end\n", run(Request{.code = "import time; time.sleep(130); print('end')", .timeout = 200s}));
}

}  // namespace
}  // namespace sandhost::testing

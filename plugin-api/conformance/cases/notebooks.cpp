// Tests what makes a Python cell a notebook's: IPython, the event loop and the cell's environment.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Returns the text of each of the result's displays.
std::vector<std::string> texts_of(const Result& result) {
  std::vector<std::string> texts;
  texts.reserve(result.displays.size());
  for (const Display& display : result.displays) texts.push_back(display.at("text/plain"));
  return texts;
}

std::string output_of(const Session& session, const std::string& code) {
  return expect_status(Status::ok, session.run(code)).out;
}

class IPythonCells : public SessionTest {
 protected:
  void SetUp() override {
    SessionTest::SetUp();
    if (IsSkipped()) return;
    SKIP_UNLESS_IN_IMAGE("IPython");
  }
};

TEST_F(IPythonCells, TheShellIsANotebooksAndLeavesNoFiles) {
  const Session session = host().open_session();
  const Result first = expect_output("ZMQInteractiveShell True\n", session.run(R"(import sys
print(type(get_ipython()).__name__, 'ipykernel.zmqshell' in sys.modules)
%bookmark here
41)"));
  EXPECT_THAT(first.files, IsEmpty());
  EXPECT_THAT(first.warnings, IsEmpty());
  expect_output("42 41 import sys\n", session.run("print(Out[1] + 1, _, In[1].split('\\n')[0])"));
}

TEST_F(IPythonCells, AScriptNeverFindsIPythonLoaded) {
  const std::string code = "import sys; print({'IPython', 'ipykernel'} & sys.modules.keys())";
  const Session session = host().open_session();
  expect_output("set()\n", session.run(Request{.code = code, .as_script = true}));
  expect_output("True\n", session.run("print(bool(get_ipython()))"));
  expect_output("set()\n", run(code));
}

TEST_F(IPythonCells, MagicsDoTheirWork) {
  const Session session = host().open_session();
  session.write_file("job.py", "made = __name__");
  expect_output("", session.run("def double(n):\n  'Doubles it.'\n  return 2 * n"));
  expect_contains(output_of(session, "%timeit -n 1 -r 1 double(1)"), "per loop");
  expect_contains(output_of(session, "%time double(1)"), "Wall time");
  expect_contains(output_of(session, "double?"), "Doubles it.");
  expect_output("double\t \n", session.run("%who"));
  expect_output("__main__\n", session.run("%run job.py\nprint(made)"));
  expect_output("", session.run("%%capture kept\nprint(1)\n!echo 2; echo 3 >&2\ndisplay(4)"));
  expect_output("1\n2\n3\n1\n", session.run("print(kept.stdout, len(kept.outputs), sep='')"));
  expect_output("['4']\n", session.run("lines = !echo {double(2)}\nprint(lines)"));
  expect_output("a\n", session.run("%%bash\necho a"));
  expect_failure(Status::error, "UsageError", "%nope", session.run("%nope"));
}

TEST_F(IPythonCells, AutoreloadRunsTheEditedModule) {
  const Session session = host().open_session();
  session.write_file("edited.py", "def f(): return 1");
  expect_output("1\n", session.run(R"(%load_ext autoreload
%autoreload 2
from edited import f
print(f()))"));
  // The pause outlasts one tick of the clock that dates files.
  expect_output("", session.run("!sleep 0.02; sed -i s/1/2/ edited.py"));
  expect_output("2\n", session.run("print(f())"));
}

TEST_F(IPythonCells, DisplaysComeBackAsTheyFinallyAre) {
  const Session session = host().open_session();
  EXPECT_THAT(texts_of(session.run("h = display(1, display_id=True); display(2); h.update(3); 4")),
              ElementsAre("3", "2", "4"));
  EXPECT_THAT(texts_of(session.run("h.update(5); h.update(6)")), ElementsAre("6"));
  const Result frames = session.run(R"(from IPython.display import clear_output
for n in range(1100): display(n); clear_output(wait=True))");
  EXPECT_THAT(texts_of(frames), ElementsAre("1099"));
  EXPECT_THAT(frames.warnings, IsEmpty());
  EXPECT_THAT(session.run("display(1); clear_output()").displays, IsEmpty());
}

TEST_F(IPythonCells, AnExceptionThatAMagicCatchesIsStillShown) {
  const Session session = host().open_session();
  session.write_file("bad.py", "raise ValueError('from the file')");
  expect_contains(session.run("%run bad.py").err, "ValueError: from the file");
  expect_failure(Status::error, "ZeroDivisionError", "", session.run("%%time\n1 / 0"));
}

TEST_F(IPythonCells, HistoryAndSettingsSurviveASleep) {
  const std::string store = scratch().path() / "store";
  const Session session = configure("{sessions: {store: '" + store + "'}}").open_session();
  expect_output("", session.run("%alias greet echo hello\n[1]"));
  expect_output("", session.run("%%bash\ntrue"));
  session.sleep();
  const Result woken =
      expect_output("hello\n[1] 4\n", session.run("%greet\nprint(Out[1], len(In))"));
  EXPECT_THAT(woken.warnings, ::testing::Each(HasSubstr("the working folder is now")));
}

using PlainCells = SessionTest;

TEST_F(PlainCells, AMagicWorksOrSaysThatItNeedsIPython) {
  const Session session = host().open_session({.env = {{"SANDHOST_IPYTHON", "0"}}});
  expect_output("1\n", session.run("%matplotlib inline\n!echo 1"));
  const Result timed = session.run("%time n = 2\n%time n + 1  # The value is shown.");
  EXPECT_THAT(timed.out, ::testing::ContainsRegex("Wall time.*Wall time"));
  EXPECT_THAT(texts_of(timed), ElementsAre("3"));
  expect_contains(output_of(session, "%%time\nn"), "Wall time");
  for (const char* code : {"%load_ext autoreload", "%autoreload 2", "%config A.b = 1",
                           "%matplotlib qt", "%%bash --out x\ntrue", "%timeit n"}) {
    expect_failure(Status::error, "UsageError", "needs IPython", session.run(code));
  }
}

// These cases hold with and without IPython. The parameter says whether it may be used.
class AnyCells : public SessionTest, public ::testing::WithParamInterface<bool> {
 protected:
  Session open() {
    return GetParam() ? host().open_session()
                      : host().open_session({.env = {{"SANDHOST_IPYTHON", "0"}}});
  }
};

INSTANTIATE_TEST_SUITE_P(, AnyCells, ::testing::Bool(),
                         [](const auto& each) { return each.param ? "Default" : "Plain"; });

TEST_P(AnyCells, AnErrorHasOnlyTheCodesFramesAndLines) {
  const Session session = open();
  const Result failed =
      expect_failure(Status::error, "KeyError", "", session.run("\n\nimport os\nos.environ['no']"));
  const std::string traceback = failed.error.value_or(Failure()).traceback;
  expect_contains(traceback, "last):\n  File \"<cell 1>\", line 4, in <module>\n    os.environ");
  EXPECT_EQ(failed.err, "");
  const Result exited = expect_failure(Status::error, "SystemExit", "", session.run("exit(3)"));
  EXPECT_EQ(exited.exit_code, 3);
  EXPECT_EQ(exited.err, "");
  expect_failure(Status::error, "ZeroDivisionError", "",
                 session.run("class A:\n  def __repr__(self): 1 / 0\nA()"));
  expect_output("in\n", session.run(Request{.code = "print(open(0).read())", .input = "in"}));
}

TEST_P(AnyCells, AnEditOfTheSameSizeInTheSameSecondIsImported) {
  const Session session = open();
  expect_output("", session.run(R"(import importlib, os, pathlib
def edit(value):
    if value: os.utime(edited.__spec__.cached, (1e9 + value / 10 - 0.05,) * 2)
    pathlib.Path('edited.py').write_text(f'value = {value}')
    os.utime('edited.py', (1e9 + value / 10,) * 2)
edit(0)
import edited)"));
  expect_output("1\n", session.run("edit(1); print(importlib.reload(edited).value)"));
  expect_output("", session.run("edit(2)"));
  const Request script{.code = "import edited; print(edited.value)", .as_script = true};
  expect_output("2\n", session.run(script));
}

TEST_P(AnyCells, TasksRunBetweenCells) {
  const Session session = open();
  expect_output("", session.run(R"(import asyncio, os
async def answer(name):
    while not os.path.exists(name): await asyncio.sleep(0.01)
    print(name)
    os.rename(name, name + '.done')
tasks = [asyncio.create_task(answer('a')), asyncio.get_running_loop().create_task(answer('b'))])"));
  expect_output("",
                session.run("tasks += [asyncio.create_task(answer('c'))]; await asyncio.sleep(0)"));
  expect_output("1\n", session.run("print(asyncio.run(asyncio.sleep(0, 1)))"));
  expect_output(
      "2\n",
      session.run("print(asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 2)))"));
  expect_status(
      Status::ok,
      session.run(Command{
          .arguments = {
              "sh", "-c",
              "for n in a b c; do touch $n; until [ -e $n.done ]; do sleep 0.01; done; done"}}));
  expect_output("a\nb\nc\n", session.run("await asyncio.gather(*tasks);"));
}

TEST_P(AnyCells, AnInterruptCancelsOnlyTheCellThatAwaits) {
  const Session session = open();
  expect_output("", session.run("import asyncio; task = asyncio.create_task(asyncio.sleep(600))"));
  Operation waiting = session.start(
      Request{.code = "try: print('up'); await asyncio.sleep(600)\nfinally: print('tidied')"},
      {.output = true});
  read_until(waiting, "up");
  waiting.cancel();
  EXPECT_EQ(expect_status(Status::cancelled, waiting.wait()).out, "up\ntidied\n");
  EXPECT_EQ(expect_output("False\n", session.run("print(task.done())")).err, "");
}

TEST_P(AnyCells, ACellsVariablesActAsInANewProcessAndEndWithIt) {
  const Session session = open();
  session.write_file("temporary/file", "");
  session.write_file("lib/extra.py", "");
  const std::string code = R"(import locale, os, sys, tempfile, time, warnings
try: warnings.warn('w'); raised = False
except UserWarning: raised = True
print(time.strftime('%H %Z', time.localtime(0)), os.path.basename(tempfile.gettempdir()), raised)
print(os.path.abspath('lib') in sys.path, os.path.expanduser('~'), sys.dont_write_bytecode)
print('\xe9\u20ac', locale.getpreferredencoding().lower()))";
  const Dictionary env{{"TZ", "JST-9"},
                       {"TMPDIR", "temporary"},
                       {"PYTHONWARNINGS", "error"},
                       {"PYTHONPATH", "lib"},
                       {"HOME", "/home/other"},
                       {"LC_ALL", "C"},
                       {"PYTHONDONTWRITEBYTECODE", "1"},
                       {"PYTHONIOENCODING", "ascii:replace"}};
  const std::string changed = "09 JST temporary True\nTrue /home/other True\n?? utf-8\n";
  const std::string usual = output_of(session, code);
  expect_output(changed, session.run(Request{.code = code, .env = env, .as_script = true}));
  EXPECT_THAT(expect_output(changed, session.run(Request{.code = code, .env = env})).warnings,
              IsEmpty());
  expect_output(usual, session.run(code));
}

TEST_P(AnyCells, EachCellImportsFromItsOwnPath) {
  const Session session = open();
  for (const std::string folder : {"a", "b"}) {
    session.write_file(folder + "/which.py", "name = '" + folder + "'");
    expect_output(folder + "\n", session.run(Request{.code = "import which; print(which.name)",
                                                     .env = {{"PYTHONPATH", folder}}}));
  }
}

TEST_P(AnyCells, AStartUpVariableReachesChildrenWithAWarning) {
  const std::string code = R"(import subprocess, sys
subprocess.run([sys.executable, '-c', 'import sys; print(sys.flags.hash_randomization)']))";
  const Result result =
      expect_output("0\n", open().run(Request{.code = code, .env = {{"PYTHONHASHSEED", "0"}}}));
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("PYTHONHASHSEED")));
}

TEST_P(AnyCells, APlotBackendFollowsTheCellAndFiguresStillComeBack) {
  SKIP_UNLESS_INSTALLED("matplotlib");
  const Session session = open();
  const std::string code =
      "import matplotlib.pyplot as plt; plt.plot([1]); print(plt.get_backend() == 'svg')";
  for (int i = 0; i < 2; ++i) {
    const Result own = session.run(Request{.code = code, .env = {{"MPLBACKEND", "svg"}}});
    EXPECT_EQ(expect_output("True\n", own).displays.size(), 1U);
    EXPECT_EQ(expect_output("False\n", session.run(code)).displays.size(), 1U);
  }
}

}  // namespace
}  // namespace sandhost::testing

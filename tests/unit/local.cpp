// Tests what is particular to the local backend: its options, its templates and its helper.
#include <csignal>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Local = HostTest;

TEST_F(Local, AMountIsReadOnly) {
  scratch().write("data/table.csv", "1");
  const std::string data = scratch().path() / "data";
  std::filesystem::permissions(data, std::filesystem::perms::all);
  const std::string code =
      "import os; d = os.environ['D']; print(open(d + '/table.csv').read(), flush=True); open(d + "
      "'/new', 'w')";
  const auto expect_read_only = [&](const std::string& options, const std::string& at) {
    configure({}, "{python: /usr/bin/python3, " + options + "}");
    EXPECT_EQ(expect_status(Status::error, run(Request{.code = code, .env = {{"D", at}}})).out,
              "1\n");
    EXPECT_FALSE(std::filesystem::exists(data + "/new"));
  };
  expect_read_only("mounts: [{source: " + data + ", target: /data}]", "/data");
  expect_read_only("mounts: [{source: " + data + "}]", data);
  expect_read_only("isolation: landlock, mounts: [{source: " + data + "}]", data);
}

TEST_F(Local, ABadOptionNamesTheCure) {
  const std::string source = "source: " + scratch().path().string();
  const Dictionary causes{
      {"mounts: [{source: /no/such}]", "does not exist"},
      {"mounts: [{" + source + ", target: /proc/x}]", "such as /data"},
      {"mounts: [{" + source + ", target: /usr/sandhost-test}]", "Read-only"},
      {"isolation: landlock, mounts: [{" + source + ", target: /data}]", "take out its `target`"},
      {"python: /no/python", "no program at /no/python"},
      {"cgroup: /no/such", "cgroup.subtree_control"}};
  for (const auto& [options, cause] : causes) {
    configure({}, "{" + options + "}");
    expect_failure(Status::unavailable, "Misconfigured", cause, run(""));
  }
  configure({}, "{cgroup: none}");
  expect_failure(Status::rejected, "Refused", "whole number",
                 run(Request{.limits = {.cpus = 0.5}}));
}

TEST_F(Local, AVenvIsShownAndNothingBesideIt) {
  const std::string venv = scratch().path() / "venv";
  ASSERT_EQ(std::system(("/usr/bin/python3 -m venv --without-pip " + venv).c_str()),
            0);  // NOLINT(cert-env33-c)
  const auto version =
      std::filesystem::directory_iterator(venv + "/lib")->path().filename().string();
  scratch().write("venv/lib/" + version + "/site-packages/mine.py", "x = 1");
  scratch().write("venv/.env", "secret");
  configure({}, "{python: " + venv + "/bin/python}");
  expect_output("1 False\n",
                run("import mine, os, sys; print(mine.x, os.path.exists(sys.prefix + '/.env'))"));
  expect_output("", run(Request{.code = "python3 -c 'import mine'", .language = "bash"}));
}

TEST_F(Local, ForksShareAHashSeedUnlessForkingIsOff) {
  const auto hashes_match = [&] {
    return run("print(hash('a'))").out == run("print(hash('a'))").out;
  };
  EXPECT_TRUE(hashes_match());
  configure({}, "{fork: false}");
  EXPECT_FALSE(hashes_match());
}

TEST_F(Local, ATemplateThatHoldsAFileMemoryOrAThreadIsNotForked) {
  const Dictionary holdings{
      {"the open file /dev/null", "held = open('/dev/null')"},
      {"shared memory", "import mmap; held = mmap.mmap(-1, 1)"},
      {"a thread",
       "import _thread, time; _thread.start_new_thread(time.sleep, (99,)); time.sleep(0.1)"}};
  for (const auto& [held, code] : holdings) {
    scratch().write("holder.py", code);
    configure({}, "{preload: [holder], python_path: [" + scratch().path().string() + "]}");
    expect_output("True\n", run("import sys; print('holder' in sys.modules)"));
    expect_contains(log(), held);
  }
}

TEST_F(Local, WithoutNamespacesCodeEndsEvenIfItsSupervisorIsKilled) {
  configure({}, "{isolation: landlock, python: /usr/bin/python3}", false);
  Operation running =
      host().start(Request{.code = "pwd; exec sleep 618", .language = "bash"}, {.output = true});
  const std::filesystem::path workspace = read_until(running, "\n");
  ::kill(processes_with("sandhost-local-helper").back(), SIGKILL);
  running.cancel();
  host().close();
  EXPECT_TRUE(descendants().empty());
  std::filesystem::remove_all(workspace.parent_path());
}

TEST_F(Local, AHelperThatHasDiedIsReplaced) {
  const Session session = host().open_session();
  for (const pid_t pid : processes_with("sandhost-local-helper")) ::kill(pid, SIGKILL);
  EXPECT_TRUE(eventually([&] { return session.run("1").status == Status::rejected; }));
  expect_failure(Status::rejected, "SessionLost", "", session.run("1"));
  expect_output("1\n", run("print(1)"));
  host().close();
  reap_children();
}

}  // namespace
}  // namespace sandhost::testing

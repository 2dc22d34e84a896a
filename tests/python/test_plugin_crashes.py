"""`sandhost plugin test` survives a plugin that crashes or hangs, and reports it."""

import contextlib
import os
import random
import re
import signal
import subprocess

import junitparser
import psutil
import pytest
from conftest import ROOT, SANDHOST, eventually, is_running
from rigs import output

# These cases are quick, and each starts a sandbox.
FEW = ["--filter", "Isolation.TheCallers"]
# Plugin.Starts makes two sandboxes, so the next is a case's.
IN_A_CASE = {"spares": 2}
ONCE_IN_A_CASE = {**IN_A_CASE, "script": "mkdir once 2>&-"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "crashing.so"
    flags = ["-shared", "-fPIC", f"-I{ROOT}/plugin-api/include", "-o", path]
    output("cc", *flags, ROOT / "tests/plugins/crashing.c")
    return path


class Trial:
    """One run of the command on the faulty plugin, from a folder of its own."""

    def __init__(self, library, folder):
        self.library, self.folder = os.path.relpath(library, folder), folder
        self.daemon = f"sleep 600.{random.randrange(10**9)}"
        (folder / "tmp").mkdir()

    def start(self, fault, call, *flags, spares=0, script=None, prefix=()):
        """By default, each fault leaves a daemon behind."""
        env = {"FAULT": fault, "FAULT_IN": call, "FAULT_SPARES": str(spares)}
        env["FAULT_SCRIPT"] = script or f"setsid -f {self.daemon}"
        self.process = subprocess.Popen(
            [
                *prefix,
                SANDHOST,
                "plugin",
                "test",
                self.library,
                "--junit",
                "out/report.xml",
                *flags,
            ],
            cwd=self.folder,
            env={**os.environ, **env, "TMPDIR": "tmp"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        return self

    def finish(self, status=1):
        """Checks that nothing is left, and that the report agrees with the output."""
        self.printed = self.process.communicate(timeout=600)[0]
        assert self.process.returncode == status, self.printed
        assert not is_running(self.daemon)
        assert list((self.folder / "tmp").iterdir()) == []
        (suite,) = junitparser.JUnitXml.fromfile(str(self.folder / "out/report.xml"))
        stated = (suite.tests, suite.failures, suite.errors, suite.skipped)
        suite.update_statistics()
        assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped)
        passed = sum(case.is_passed for case in suite)
        failed = suite.failures + suite.errors
        assert re.search(rf"^{passed} passed, \d+ skipped, {failed} failed", self.printed, re.M)
        self.cases = list(suite)
        return self

    def verdicts(self):
        return [type(each.result[0]).__name__ if each.result else "ok" for each in self.cases]


@pytest.fixture
def trial(library, tmp_path):
    made = Trial(library, tmp_path)
    yield made
    made.process.terminate()
    made.process.wait()


@pytest.mark.parametrize(
    ("fault", "call", "finding"),
    [
        ("segv", "load", r"crashed with SIGSEGV \(Segmentation fault\), while the library was"),
        ("abort", "probe", r"crashed with SIGABRT .*`probe`"),
        ("segv", "create", r"crashed with SIGSEGV .*, in `create`"),
        ("exit", "create", r"ended its process with status 0, in `create`"),
        ("abort", "destroy", r"crashed with SIGABRT .*, in `destroy`"),
    ],
)
def test_a_crash_fails_each_case_and_names_the_call(trial, fault, call, finding):
    first, *rest = trial.start(fault, call, *FEW).finish().cases
    assert trial.verdicts() == ["Error"] * 3
    assert (first.classname, first.name) == ("Plugin", "Starts")
    assert re.search(finding, first.result[0].message)
    assert re.search(rf"saw   the plugin {finding}.*\n    why   A plugin runs in", trial.printed)
    assert {case.classname for case in rest} == {"Isolation"}
    assert first.system_err == 'last words: <"&]]>[1m café\n'


@pytest.mark.parametrize(("fault", "finding"), [("segv", "SIGSEGV"), ("exit", "status 3")])
def test_a_fault_at_exit_is_one_failure(trial, fault, finding):
    last = trial.start(fault, "exit", *FEW).finish().cases[-1]
    assert trial.verdicts() == ["ok", "ok", "Error"]
    assert last.name == "Exits" and re.search(f"{finding}.*, at exit", last.result[0].message)


def test_the_cases_go_on_after_a_crash(trial):
    trial.start("segv", "create", *FEW, **ONCE_IN_A_CASE).finish()
    assert trial.verdicts() == ["Error", "ok"]
    assert f"Isolation.{trial.cases[0].name}: FAILED\n    saw   the plugin crashed" in trial.printed


def test_a_plugin_that_always_hangs_ends_the_run(trial):
    trial.start("hang", "load", "--timeout", "1s").finish()
    assert trial.verdicts()[:2] == ["Error", "Error"]
    assert set(trial.verdicts()[2:]) == {"Skipped"} and len(trial.cases) > 100
    assert "hung, and was killed after 0.5s" in trial.cases[0].result[0].message
    assert trial.cases[-1].result[0].message == "not run, as the plugin keeps hanging"
    assert "raise --timeout" in trial.printed


@pytest.mark.slow
def test_the_cases_go_on_after_a_hang(trial):
    trial.start("hang", "create", *FEW, "--timeout", "20s", **ONCE_IN_A_CASE).finish()
    assert trial.verdicts() == ["Error", "ok"]
    assert trial.cases[0].result[0].message == "the plugin hung, and was killed after 20s"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "verdicts"),
    [("destroy", ["Error", "Error", "Skipped", "Skipped"]), ("exit", ["ok", "ok", "Error"])],
)
def test_a_hang_at_the_end_is_traced(trial, call, verdicts):
    trial.start("hang", call, *FEW, "--timeout", "20s").finish()
    assert trial.verdicts() == verdicts
    assert re.search(f"saw   the plugin hung.*{call}", trial.printed)


@pytest.mark.slow
def test_the_fifth_hang_ends_the_run(trial):
    trial.start("hang", "create", "--filter", "Script.", "--timeout", "10s", **IN_A_CASE)
    assert trial.finish().verdicts().count("Error") == 5
    assert "5 cases have hung" in trial.cases[-1].result[0].message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_only_its_report(trial, stop):
    trial.start("hang", "create", *FEW, **IN_A_CASE)
    eventually(lambda: is_running(trial.daemon))
    trial.process.send_signal(stop)
    assert trial.finish(128 + stop).verdicts() == ["Skipped", "Skipped"]


def test_a_debugger_gets_the_crash_in_process(trial):
    trial.start("abort", "create", *FEW, "--in-process", script="true")
    assert trial.process.wait(120) == -signal.SIGABRT


def test_a_log_that_is_rotated_during_a_case_is_no_leak(trial):
    logging = ["sh", "-c", 'exec "$@" 2>log', "sh"]
    rotation = {**IN_A_CASE, "script": "mv log log.1; false", "prefix": logging}
    trial.start("abort", "create", *FEW, "--in-process", **rotation)
    printed = trial.process.communicate(timeout=120)[0]
    assert trial.process.returncode == 0, printed
    assert (trial.folder / "log.1").exists()


def test_a_killed_command_takes_its_worker_with_it(trial):
    trial.start("hang", "load", *FEW, script="touch hung")
    eventually((trial.folder / "hung").exists)
    (worker,) = psutil.Process(trial.process.pid).children()
    trial.process.kill()

    def has_ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    eventually(has_ended)


def test_files_under_a_mount_that_a_crash_left_are_kept(trial):
    (trial.folder / "mine").mkdir()
    (trial.folder / "mine/file").write_text("precious")
    script = 'mount --bind mine "$(mktemp -d)"'
    trial.start("abort", "load", *FEW, script=script, prefix=["unshare", "-Urm"])
    assert "SIGABRT" in trial.process.communicate(timeout=120)[0]
    assert (trial.folder / "mine/file").read_text() == "precious"

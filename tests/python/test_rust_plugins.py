"""Tests the Rust crate through a real host, and the project that `plugin new` makes with it."""

import json
import re
import subprocess

import pytest
from conftest import ROOT, cli, python
from rigs import output

CRATE = ROOT / "plugin-api/rust"
TARGET = ROOT / "build/cargo"
# The host adds these abilities and writes these flags itself, and has no extension of its own.
NOT_FOR_PLUGINS = {
    *(f"SANDHOST_ABILITY_{name}" for name in ("SESSIONS", "LIVE_INPUT", "RESUMABLE")),
    *(f"SANDHOST_GUEST_{name}" for name in ("RELAYED", "RELAY", "TEMPLATE", "HELP")),
}


def cargo(verb, folder, *flags):
    return output("cargo", verb, "-q", "--offline", "--target-dir", TARGET, *flags, cwd=folder)


@pytest.fixture(scope="module")
def library():
    cargo("build", ROOT / "tests/plugins/rust")
    return TARGET / "debug/libsandhost_extensions.so"


@pytest.fixture
def use(library, tmp_path):
    """Returns a function that runs `sandhost` on the test plugin, with the given options."""

    def run(*words, start_timeout="2m", **options):
        backend = {"plugin": str(library), "options": options, "start_timeout": start_timeout}
        config = {"backends": {"it": backend}, "retry": {"attempts": 2, "backoff": "1ms"}}
        (tmp_path / "c.json").write_text(json.dumps(config))
        done = cli(*words, "--config", tmp_path / "c.json")
        assert done.returncode >= 0, done.stderr
        return done

    return run


def test_the_declarations_match_the_headers():
    output(ROOT / "tools/rust-bindings", "--check")


def test_the_crate_wraps_every_constant_and_field():
    declared = (CRATE / "src/sys.rs").read_text()
    structs = "".join(re.findall(r"^pub struct sandhost_\w+ \{.*?^\}", declared, re.M | re.S))
    names = {
        *re.findall(r"pub const (SANDHOST_\w+)", declared),
        *re.findall(r"pub (\w+):", structs),
    }
    wrapper = "".join(path.read_text() for path in CRATE.glob("src/**/*.rs") if path.stem != "sys")
    code = re.sub(r"//.*", "", wrapper)
    assert len(names) > 120
    assert names - set(re.findall(r"\w+", code)) == NOT_FOR_PLUGINS


def test_each_flags_method_has_the_flags_name():
    methods = re.findall(
        r"(\w+)\(.*\) = SANDHOST_GUEST_(\w+);", (CRATE / "src/guest.rs").read_text()
    )
    assert methods and [name for name, flag in methods if name.upper() != flag] == []


@pytest.mark.slow
def test_the_crates_documentation_runs():
    assert "1 passed" in cargo("test", CRATE, "--doc")


def test_a_new_project_builds_offline_and_isolates(tmp_path):
    (tmp_path / "Cargo.toml").write_text("[workspace]")
    project = tmp_path / "my-own"
    advice = cli("plugin", "new", project, "--language", "Rust").stdout
    assert re.findall(r"\bunsafe\b", (project / "src/lib.rs").read_text()) == []
    output("cargo", "build", "--release", "--offline", cwd=project)
    library = re.search(r"plugin test (.*)", advice)[1]
    assert output("nm", "-Dj", "--defined-only", library, cwd=project) == "sandhost_plugin_entry\n"
    assert cli("run", "--config", "sandhost.yaml", "-c", "print(6*7)", cwd=project).stdout == "42\n"
    done = cli("plugin", "test", library, "--filter", "Isolation", cwd=project)
    assert done.returncode == 0, done.stdout


def test_a_build_whose_panics_would_abort_is_refused(tmp_path):
    flags = ["--edition=2021", "--crate-type=lib", "--emit=metadata", "-Cpanic=abort"]
    command = ["rustc", *flags, "--out-dir", tmp_path, CRATE / "src/lib.rs"]
    assert (
        'needs `panic = "unwind"`' in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_the_config_the_spec_and_the_report_cross_the_boundary(use):
    done = use("run", "--memory", "300MiB", "-c", "print(6*7)", delay="2ms")
    assert done.stdout == "42\n"
    assert r'open ("it", "python3", "{\"delay\":2}")' in done.stderr
    assert 'create (314572800, ["--require", "memory"])' in done.stderr
    report = json.loads(use("doctor", "--backend", "it", "--json").stdout)
    assert (report["isolation"], report["limits"]) == ("hardly", {"memory": "not at all"})
    assert "own_pids" in report["abilities"]
    assert report["notes"] == ["a note", "its memory budget is 8GiB"]


def test_inspect_reports_a_kill(use):
    done = use("run", "--json", "-c", "import os; os.kill(os.getpid(), 9)")
    assert json.loads(done.stdout)["status"] == "out_of_memory"


def test_a_wait_ends_when_the_host_gives_up(use):
    done = use("run", "-c", "", delay="1h", start_timeout="1s")
    assert done.returncode != 0 and "close ()" in done.stderr and "left over" not in done.stderr


def test_only_the_listed_extensions_are_offered(use):
    def listed(**options):
        lines = use("plugin", "list", "--json", **options).stdout.splitlines()
        return next(each for each in map(json.loads, lines) if each["version"] == "7")["extensions"]

    assert listed() == []
    assert listed(offers=["changes", "gc"]) == ["gc/1", "changes/1"]


def test_gc(use):
    assert "in theory" in use("gc", "--dry-run", offers=["gc"]).stdout
    assert "in fact" in use("gc", offers=["gc"]).stdout


def test_fork(use):
    done = use("run", "-c", "print(6*7)", offers=["fork"])
    assert done.stdout == "42\n"
    calls = re.findall(r"backend it: (\w*template|fork)\b", done.stderr)
    assert calls == ["create_template", "fork", "destroy_template"]
    assert re.search(r'create_template \(\["--template", "python3"\], [1-9]\d{8}', done.stderr)


def test_changes(library):
    options = {"offers": ["changes"], "preload": ["json"]}
    backends = {"it": {"plugin": str(library), "options": options}}
    code = "import json, sandhost, sys; sandhost.Host(json.loads(sys.argv[1])).run('')"
    assert "watch (5, Some(true), true)" in python(code, json.dumps({"backends": backends})).stderr


def test_replay(use):
    done = use("run", "--timeout", "77s", "-c", "print(6*7)", offers=["replay"])
    assert done.stdout == "42\n" and "replay 77s" in done.stderr


def test_resume(library):
    options = ["--options", "offers: [resume]", "--filter", "Resumption.Nothing"]
    printed = cli("plugin", "test", library, *options).stdout
    assert "\n1 passed" in printed, printed


def test_exec(use):
    code = "import os, resource as r; print(os.getcwd()[:5], r.getrlimit(r.RLIMIT_NPROC)[0])"
    assert use("run", "-c", code, offers=["exec"]).stdout == "/srv/ 4321\n"


def test_a_lost_hang_up_is_sent_again(use):
    # This plugin cannot cancel the command that holds the guest, so only a hang-up ends it.
    logged = use("run", "-c", "", offers=["exec"], drops_hang_up=True).stderr
    assert logged.partition("it: destroy ")[0].count("it: hang_up ") >= 2


def test_a_sandbox_with_no_stream_needs_exec(use):
    logged = use("run", "-c", "", omits_stream=True).stderr
    assert "no stream; it must return one, or offer the extension exec/1" in logged
    assert (logged.count("it: create "), logged.count("it: destroy ")) == (1, 1)


@pytest.mark.parametrize(
    ("call", "status", "calls"),
    [
        ("open", "unavailable", 2),
        ("probe", "unavailable", 2),
        ("create", "unavailable", 2),
        # The code may have started, so it must not be tried again.
        ("replay", "lost", 1),
        ("destroy", "ok", 1),
        ("close", "ok", 1),
        ("revision", "ok", None),
        ("extensions", "ok", None),
    ],
)
def test_a_panic_fails_only_its_call(use, call, status, calls):
    offers = ["changes", *(["replay"] if call == "replay" else [])]
    done = use("run", "--json", "-c", "", offers=offers, panics_in=call)
    assert json.loads(done.stdout)["status"] == status
    assert f"the plugin panicked: a bug in {call}" in done.stdout + done.stderr
    assert calls in (None, done.stderr.count(f"backend it: {call} "))

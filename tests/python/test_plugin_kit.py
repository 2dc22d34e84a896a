"""Tests `sandhost plugin` as a plugin's author would use it, including from an installed tree."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import junitparser
import pytest
from conftest import ROOT, SANDHOST, cli
from rigs import output

TEST_PLUGINS = ROOT / "build/lib/test-plugins"
EXAMPLE = (ROOT / "plugin-api/example/bubblewrap.c").read_text()


@pytest.fixture(scope="module")
def installed():
    with tempfile.TemporaryDirectory() as prefix:
        output("cmake", "--install", ROOT / "build", "--prefix", prefix)
        yield Path(prefix)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["plugins.md", "rust-plugins.md"])
def test_the_guides_commands_make_a_plugin_that_passes_every_case(page, installed, tmp_path):
    guide = (installed / "share/doc/sandhost/docs" / page).read_text()
    commands = re.search(r"^```sh\n(.*?)^```", guide, re.M | re.S)[1]
    done = subprocess.run(
        ["bash", "-ec", commands],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{installed}/bin:/usr/bin:/bin:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n42\n" in done.stdout and "warning" not in done.stderr
    assert set(re.findall(r": skipped, as (.*)", done.stdout)) == {
        "the backend does not claim the limit cpus",
        "the backend declares that it lacks mnt_data",
        "the image lacks the files in /etc of Rscript",
        "the image lacks the files in /etc of pip",
        "the backend declares that it lacks native_policy",
        "the backend declares that it lacks resumable",
        "it lacks nothing that could be asked for",
    }
    advised = re.findall(
        r'\{"([\w/]+\.\w*)"', (ROOT / "plugin-api/conformance/kit/advice.cpp").read_text()
    )
    slow = ["Slow.", "Slow/Compiled.", "TypeScriptCells.", "UnderLoad."]
    cases = [*re.findall(r"^([\w/]+\.\S+): ", done.stdout, re.M), *slow]
    assert [case for case in cases if not case.startswith(tuple(advised))] == []
    assert [start for start in advised if not any(c.startswith(start) for c in cases)] == []


def test_a_cpp_project_builds_against_a_checkout_and_checks_its_options(tmp_path):
    project = tmp_path / "my-own"
    assert cli("plugin", "new", project, "--language", "C++").returncode == 0
    output("cmake", "-B", "build", cwd=project)
    output("cmake", "--build", "build", cwd=project)
    library = project / "build/libsandhost_my-own.so"
    assert output("nm", "-Dj", "--defined-only", library) == "sandhost_plugin_entry\n"
    assert cli("plugin", "test", library, "--filter", "Isolation").returncode == 0
    config = project / "sandhost.yaml"
    config.write_text(config.read_text().replace("{}", "{bwarp: /a}"))
    done = cli("config", "check", config)
    assert done.returncode == 1
    assert "sandhost.yaml:4" in done.stderr and "'bwrap'" in done.stderr


@pytest.mark.parametrize("name", ["Capital", "a b", 'a"b', "", ".", "taken"])
def test_new_refuses_a_bad_name_and_loses_nothing(name, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/plugin.c").write_text("mine")
    assert cli("plugin", "new", name, cwd=tmp_path).returncode == 125
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


@pytest.mark.parametrize(
    ("right", "wrong", "case", "advice"),
    [
        (
            '"--unshare-all",',
            '"--unshare-all", "--share-net",',
            "Listeners",
            "must have no network",
        ),
        ('"--proc",', '"--ro-bind", "/var", "/var", "--proc",', "AnOwnRoot", "claims own_root"),
        ('"--seal", ', "", "NoPrivilege", "--seal"),
        pytest.param(
            '"--watch-disk", SANDHOST_DECIMAL(spec->disk_bytes), ',
            "",
            "Limit.Disk",
            "claims the disk limit",
            marks=pytest.mark.slow,
        ),
        ('TEXT("disk")', 'TEXT("disc")', "EveryName", "spelling"),
        ("sandhost_end_process(sandbox, 5000);", "", "SaysWhere", "must end and reap"),
        ("report->isolation(", "abort(), report->isolation(", "SaysWhere", "its crash ends"),
    ],
)
def test_a_fault_is_caught_and_explained(right, wrong, case, advice, tmp_path, monkeypatch):
    # One fault exposes /var, so the suite's files must be there for the code to find them. Exposing
    # the host's /tmp instead would count its files against the sandbox's disk limit.
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    assert EXAMPLE.count(right) == 1
    library = tmp_path / "it's faulty.so"
    flags = ["-shared", "-fPIC", f"-I{ROOT}/plugin-api/include", "-o", library]
    output("cc", *flags, "-xc", "-", input=EXAMPLE.replace(right, wrong))
    done = cli("plugin", "test", library, "--filter", case, "--junit", tmp_path / "report.xml")
    assert done.returncode == 1
    assert advice in "".join(re.findall(r"^    why .*", done.stdout, re.M))
    (suite,) = junitparser.JUnitXml.fromfile(str(tmp_path / "report.xml"))
    assert advice in "".join(result.text or "" for case in suite for result in case.result)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["missing.so"], 1, "No such file or directory; check the path"),
        (["libsandhost_next_major.so"], 1, "is for ABI version 2"),
        (["libsandhost_bubblewrap.so", "--options", "bwrap: /none"], 1, "install bubblewrap"),
        (["libsandhost_bubblewrap.so", "--options", "{no: 1}"], 1, "unknown key"),
        (["libsandhost_bubblewrap.so", "--filter", "nope"], 125, "no case's name holds"),
        (["libsandhost_bubblewrap.so", "--timeout", "soon"], 125, "--timeout: "),
        (["libsandhost_bubblewrap.so", "--timeout", "0"], 125, "from 1s to 24h"),
        (["libsandhost_bubblewrap.so", "--junit", "/dev/null/a"], 125, "cannot write the report"),
        ([], 125, "is required"),
    ],
)
def test_what_cannot_be_tested_is_said(words, status, said):
    done = cli("plugin", "test", *words, cwd=TEST_PLUGINS)
    assert done.returncode == status
    assert said in done.stdout + done.stderr


def test_the_c_example_stays_short():
    assert len(EXAMPLE.splitlines()) <= 100


def test_paths_are_relative_to_the_working_folder(tmp_path):
    # The folder's name would be a variable if it were written into a config as it is.
    folder = tmp_path / "${it}: #1"
    (folder / "work").mkdir(parents=True)
    shutil.copy(TEST_PLUGINS / "libsandhost_bubblewrap.so", folder / "it.so")
    (folder / "work/c.yaml").write_text("backends: {it: {plugin: ../it.so}}")
    options = f"bwrap: {os.path.relpath('/usr/bin/bwrap', folder / 'work')}"
    # The first case passes the options to a second host, and the second sets an option of its own.
    for words in (
        ["../it.so", "--options", options, "--filter", "Lifetime.AKilledHost"],
        ["../it.so", "--options", options, "--filter", "APreloadThatFails", "--in-process"],
        ["--config", "c.yaml", "--filter", "NoPrivilege"],
    ):
        done = cli("plugin", "test", *words, "--junit", "report.xml", cwd=folder / "work")
        assert done.returncode == 0, done.stdout + done.stderr
        ((case,),) = junitparser.JUnitXml.fromfile(str(folder / "work/report.xml"))
        assert case.is_passed and f"{case.classname}.{case.name}: ok\n" in done.stdout


def test_a_shells_own_child_outlives_the_workers():
    command = f"exec {SANDHOST} plugin test libsandhost_bubblewrap.so --filter NoPrivilege > >(tac)"
    assert output("bash", "-c", command, cwd=TEST_PLUGINS).startswith("1 passed, 0 skipped")


def test_a_case_is_skipped_for_what_the_image_lacks(tmp_path):
    output("/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "bare")
    config = tmp_path / "c.yaml"
    config.write_text(f"backends:\n  local: {{options: {{python: {tmp_path}/bare/bin/python}}}}")
    done = cli("plugin", "test", "--config", config, "--filter", "NumpyAndPandas")
    assert done.returncode == 0, done.stdout
    assert "skipped, as pandas is not installed in the sandbox" in done.stdout


SAYS_ITS_OPTIONS = """
#include <sandhost/plugin.hpp>
using namespace sandhost::plugin;
struct Mine : Backend {
  Mine(const sandhost_services&, const sandhost_backend_config& config) {
    std::string said(view(config.option(&config, text("wait/for"))));
    for (const std::string& item : list_option(config, "items")) said += " " + item;
    throw Error(SANDHOST_MISCONFIGURED, said);
  }
  void probe(const sandhost_call&, Report) override {}
  Started create(const sandhost_sandbox_spec&, const sandhost_call&) override { return {}; }
};
const sandhost_plugin* sandhost_plugin_entry() {
  static const auto kPlugin = describe<Mine>("mine", "1", getenv("SCHEMA"));
  return &kPlugin;
}"""


def test_options_arrive_piece_by_piece_and_a_bad_schema_is_the_plugins_fault(tmp_path):
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}/plugin-api/include"]
    output("c++", *flags, "-xc++", "-", "-o", tmp_path / "mine.so", input=SAYS_ITS_OPTIONS)
    config = tmp_path / "c.yaml"
    config.write_text(
        "backends: {it: {plugin: ./mine.so, options: {wait: {for: 2s}, items: [a, b]}}}"
    )

    def problem(schema):
        done = cli("doctor", "--config", config, "--backend", "it", env={"SCHEMA": schema})
        return done.stdout + done.stderr

    rule = '{"properties": {"wait": {"properties": {"for": {%s}}}}}'
    assert " 2000 a b\n" in problem(rule % '"format": "duration", "maximum": 2')
    assert 'mine.so is not valid: unknown type "strnig"' in problem(rule % '"type": "strnig"')
    assert "mine.so is not valid: invalid JSON" in problem("{")


def test_list_shows_every_plugin_even_those_that_fail(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(f"plugin_paths: [{TEST_PLUGINS}]")
    lines = cli("plugin", "list", "--config", config, "--json").stdout.splitlines()
    listed = {each["name"]: each for each in map(json.loads, lines)}
    example = listed["bubblewrap"]
    assert example["path"] == f"{TEST_PLUGINS}/libsandhost_bubblewrap.so"
    assert (example["version"], list(example["options"])) == ("1.0", ["bwrap"])
    assert {"sessions", "own_root"} <= set(example["abilities"])
    assert listed["bubblewrap_cpp"]["extensions"] == []
    assert "fork/1" in listed["local"]["extensions"]
    assert "DOCKER_HOST" in listed["docker"]["problem"] and "image" in listed["docker"]["options"]
    assert "ABI version 2" in listed["next_major"]["problem"]
    assert (
        "bwrap (path): Default: /usr/bin/bwrap" in cli("plugin", "list", "--config", config).stdout
    )

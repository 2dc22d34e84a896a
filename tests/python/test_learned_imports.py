"""The host makes a template for imports that recur, but only where no result can differ."""

import logging

import pytest
import sandhost
from conftest import eventually

# Each module takes long enough to be worth a template, and notes whether it was imported in one.
HEAD = """
import os, sys, time
time.sleep(0.005)
is_ahead = lambda: "+imports" in open("/proc/self/cmdline").read()
"""
NETWORK_POLICY = """
version: 1
network_policies:
  unused: {endpoints: [{host: unused.invalid, port: 443}], binaries: [{path: /usr/bin/curl}]}
"""
# Each module has its source, a script, and the reason why it gets no template.
UNFIT = {
    "noisy": ("print('hello')", "", "they print"),
    "outdated": (
        "import warnings; warnings.warn('old', DeprecationWarning, stacklevel=2)",
        "",
        "they print",
    ),
    "reader": ("line = sys.stdin.readline()", "print(reader.line)", "they read standard input"),
    "lister": ("names = os.listdir()", "print(lister.names)", "they list the working folder"),
    "nosy": ("text = os.path.exists('main.py')", "print(nosy.text)", "they look at the script"),
    "writer": ("open('made', 'w').close()", "print(sorted(os.listdir()))", "its working folder"),
    "litter": ("open('/tmp/left', 'w').close()", "", "they make /tmp/left"),
    "masker": ("os.umask(0o77)", "print(os.umask(0))", "they change the process"),
    "unique": ("class A: token = os.urandom(8)", "print(len(unique.A.token))", "unique.A differs"),
    "dated": ("import datetime; day = datetime.date.today()", "", "dated.day differs"),
    "threaded": (
        "import ctypes as c; libc = c.CDLL(None)\n"
        "libc.pthread_create(c.byref(c.c_ulong()), None, libc.sleep, 99)",
        "print(len(os.listdir('/proc/self/task')))",
        "they leave a thread running",
    ),
    "clingy": ("import __main__", "x = 1; print(clingy.__main__.x)", "keep hold of `__main__`"),
}
FIT = {
    "plain": "value = os.environ.get('SETTING')",
    "second": "",
    "probing": "setting = os.path.exists('probing.cfg')\ntry: import extra\nexcept ImportError: extra = None",
    "caching": "os.makedirs('/tmp/.cache', exist_ok=True); open('/tmp/.cache/a', 'w').write('kept')",
    "secure": "import ssl; context = ssl.create_default_context()",
    "holding": "kept = []",
    "closing": "class A:\n def __del__(self): print('closed')\na = A()",
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    folder.chmod(0o755)
    for name, source in {**FIT, **{name: each[0] for name, each in UNFIT.items()}}.items():
        (folder / f"{name}.py").write_text(HEAD + source + "\n")
    return folder


def open_host(packages, **backend):
    local = {"pool": 1, "options": {"python_path": [str(packages)]}, **backend}
    return sandhost.Host({"log_level": "debug", "backends": {"local": local}})


@pytest.fixture(scope="module")
def learner(packages):
    with open_host(packages) as opened:
        yield opened


@pytest.fixture
def learn(caplog):
    """Runs code until the host has decided on its template. Returns a result and the decision."""
    caplog.set_level(logging.DEBUG, "sandhost")

    def run_until_decided(host, code, **options):
        caplog.clear()
        results = [host.run(code, **options) for _ in range(3)]
        eventually(lambda: " imported" in caplog.text)
        return results[0], next(line for line in caplog.messages if " imported" in line)

    return run_until_decided


def seen(result):
    return (
        result.status,
        result.stdout,
        result.stderr,
        result.warnings,
        [file.path for file in result.files],
    )


@pytest.mark.parametrize("name", UNFIT)
def test_imports_that_a_script_could_tell_apart_get_no_template(learner, learn, name):
    _, script, reason = UNFIT[name]
    code = f"import {name}, os\n{script}"
    first, decision = learn(learner, code, stdin="typed\n")
    assert "keeping no pool" in decision
    assert reason in decision
    assert seen(learner.run(code, stdin="typed\n")) == seen(first)


def test_a_template_serves_only_scripts_that_begin_with_its_imports(learner, learn):
    report = "print(plain.is_ahead(), plain.value)"
    assert learn(learner, f"import plain; {report}")[0].stdout == "False None\n"
    assert learner.run(f"import plain as p, json\nplain = p\n{report}").stdout == "True None\n"
    setting_first = f"import os; os.environ['SETTING'] = '1'; import plain; {report}"
    assert learner.run(setting_first).stdout == "False 1\n"
    assert learner.run(f"import plain; {report}", env={"SETTING": "2"}).stdout == "False 2\n"
    assert learner.run(f"import second, plain; {report}").stdout == "False None\n"
    assert learner.run("import sys; print('plain' in sys.modules)").stdout == "False\n"
    own = learner.run("import plain; print(plain.own)", files={"plain.py": "own = 1"})
    assert own.stdout == "1\n"
    with learner.session() as session:
        assert session.run(f"import plain; {report}").stdout == "False None\n"


def test_a_file_that_the_imports_look_for_makes_a_run_start_cold(learner, learn):
    code = "import probing as p; print(p.is_ahead(), p.setting, bool(p.extra))"
    learn(learner, code)
    assert learner.run(code, files={"data.csv": ""}).stdout == "True False False\n"
    assert learner.run(code, files={"probing.cfg": ""}).stdout == "False True False\n"
    assert learner.run(code, files={"extra.py": ""}).stdout == "False False True\n"
    assert learner.run(code, files={"main.py": ""}).stdout == "False False False\n"


def test_each_fork_has_the_files_that_the_imports_wrote(learner, learn):
    code = "import caching; print(caching.is_ahead(), open('/tmp/.cache/a').read())"
    first, _ = learn(learner, code)
    later = learner.run(code)
    assert (later.stdout, later.warnings) == ("True kept\n", first.warnings)


@pytest.mark.parametrize(
    "code",
    [
        "import closing as m",
        "import holding as m\nclass A:\n def __del__(self): print('closed')\nm.kept.append(A())",
    ],
)
def test_what_the_modules_hold_is_finalized(learner, learn, code):
    code += "\nprint(m.is_ahead()); raise SystemExit(0)"
    assert learn(learner, code)[0].stdout == "False\nclosed\n"
    assert learner.run(code).stdout == "True\nclosed\n"


def test_an_edited_module_is_seen_by_the_next_run(tmp_path, learn):
    tmp_path.chmod(0o755)
    (tmp_path / "edited.py").write_text(HEAD + "value = 1")
    code = "import edited; print(edited.is_ahead(), edited.value)"
    with open_host(tmp_path) as host:
        learn(host, code)
        assert host.run(code).stdout == "True 1\n"
        (tmp_path / "edited.py").write_text(HEAD + "value = 22")
        assert host.run(code).stdout.endswith(" 22\n")


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ({"template_budget": "1MiB"}, "template_budget has no room"),
        ({"limits": {"memory": "16MiB"}}, "too large a part of limits.memory"),
    ],
)
def test_a_template_must_fit_its_budget(packages, learn, backend, reason):
    code = "import plain; print(plain.is_ahead())"
    with open_host(packages, **backend) as host:
        assert reason in learn(host, code)[1]
        assert host.run(code).stdout == "False\n"


def test_a_tls_context_is_not_made_without_the_proxys_certificate(packages, learn, tmp_path):
    (tmp_path / "policy.yaml").write_text(NETWORK_POLICY)
    with open_host(packages, policy=str(tmp_path / "policy.yaml")) as host:
        assert "the proxy's certificate" in learn(host, "import secure")[1]
        assert "keeping a pool" in learn(host, "import plain")[1]


def test_multiprocessing_works_as_after_its_own_import(learner, learn):
    code = """import multiprocessing as mp, second
def double(n): return 2 * n
if __name__ == "__main__":
    with mp.get_context("spawn").Pool(1) as pool:
        print(second.is_ahead(), pool.map(double, [1]), mp.current_process().authkey.hex())
"""
    learn(learner, code)
    first, second = (learner.run(code).stdout.split() for _ in range(2))
    assert first[:2] == second[:2] == ["True", "[2]"]
    assert first[2] != second[2]


@pytest.mark.slow
def test_pandas_and_matplotlib_get_a_template(learner, learn):
    code = """import pandas as pd
import matplotlib.pyplot as plt
import numpy as np, second
pd.read_csv("data.csv").plot(); plt.show(); print(second.is_ahead(), np.random.rand())
"""
    files = {"data.csv": "a\n1\n2\n"}
    assert "keeping a pool" in learn(learner, code, files=files)[1]
    runs = [learner.run(code, files=files) for _ in range(2)]
    assert [(run.stdout[:4], len(run.images), run.stderr) for run in runs] == [("True", 1, "")] * 2
    assert runs[0].stdout != runs[1].stdout

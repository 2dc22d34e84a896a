"""The drivers work with other versions of node, with each TypeScript compiler, and with old states."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import sandhost
from conftest import ROOT

sys.path.append(str(ROOT / "guest/drivers"))

needs_micromamba = pytest.mark.skipif(
    not shutil.which("micromamba") and not os.environ.get("CI"),
    reason="other versions of node come from conda-forge, by micromamba",
)
FILES = {
    "lib.js": "export let n = await 1; export const bump = () => ++n;",
    "lib.ts": "export type N = number;\nexport function fail(n: N): never {\n  throw Error(`${n}`);\n}",
}


@pytest.fixture(scope="module")
def tools():
    """A folder that sandboxes can read, in which the tests install what they need once."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def make_host(tools, node, package=None):
    prefix = tools / f"node-{node}"
    if not prefix.exists():
        install = "micromamba create -q -y --override-channels -c conda-forge"
        subprocess.run([*install.split(), f"nodejs={node}", "-p", prefix], check=True)
    packages = tools / (package or "nothing")
    if package and not packages.exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", packages, package], check=True)
    command = {"command": [str(prefix / "bin/node")]}
    local = {"options": {"mounts": [{"source": str(tools)}]}}
    return sandhost.Host(
        {
            "languages": {"javascript": command, "typescript": command},
            "env": {"NODE_PATH": str(packages / "node_modules")},
            "backends": {"local": local},
        }
    )


@pytest.mark.slow
@needs_micromamba
@pytest.mark.parametrize("node", ["18", "22", "26"])
def test_import_works_in_each_version_of_node(tools, node):
    code = "import {n, bump} from './lib.js'; import os from 'os'; bump(); console.log(n, !!os.EOL)"
    with make_host(tools, node) as host, host.session(language="javascript") as session:
        script = host.run(code, language="javascript", files=FILES)
        assert (script.stdout, script.stderr) == ("2 true\n", "")
        assert session.run(code, files=FILES).stdout == "2 true\n"
        session.sleep()
        assert session.run("bump(); bump(); console.log(n)").stdout == "3\n"


@pytest.mark.slow
@needs_micromamba
@pytest.mark.parametrize(
    ("node", "package"),
    [
        ("18", "typescript@4.8"),
        ("18", "esbuild@0.17"),
        ("22", "typescript@5"),
        ("22", "typescript@7"),
        ("26", "tsx@4"),
        ("22", None),
    ],
)
def test_typescript_works_with_each_compiler(tools, node, package):
    code = "import {fail} from './lib.ts';\ninterface I {\n}\nenum E {A = 5}\nfail(E.A as number);"
    with make_host(tools, node, package) as host, host.session(language="typescript") as session:
        script = host.run(code, language="typescript", files=FILES)
        for result, place in (script, "main.ts:5:"), (session.run(code, files=FILES), "cell-1:5:"):
            assert result.error.message == "5"
            assert "lib.ts:3:" in result.error.traceback
            assert place in result.error.traceback
        assert session.run("let a: = 1").error.name == "CompileError"
        session.sleep()
        assert session.run("console.log(E[5], typeof fail)").stdout == "A function\n"


def test_a_configs_own_runner_replaces_the_driver():
    languages = {name: {"command": ["cat"]} for name in ("typescript", "r")}
    with sandhost.Host({"languages": languages}) as host, host.session() as session:
        for name in languages:
            assert host.run("import x", language=name).stdout == "import x"
            assert session.run("import x", language=name).stdout == "import x"


def talk_to_r(folder, *messages):
    """Runs R's driver with files in place of its pipes, and returns its output and its messages."""
    source = runpy.run_path(str(ROOT / "guest/drivers/embed_scripts.py"))["r_driver"]()
    (folder / "driver").write_bytes(source)
    framed = (b"%s %d\n%s" % (kind, len(body), body) for kind, body in messages)
    (folder / "to").write_bytes(b"".join(framed))
    command = "Rscript /dev/fd/4 0<>input 3<to 4<driver 5>from"
    done = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, check=True)
    return done.stdout, (folder / "from").read_bytes()


@pytest.mark.skipif(not shutil.which("Rscript") and not os.environ.get("CI"), reason="needs R")
def test_an_r_state_of_format_1_loads_and_a_newer_one_is_refused(tmp_path):
    state = (ROOT / "tests/formats/interpreters-1/r").read_bytes()
    (tmp_path / "sub").mkdir()
    restore = (b"restore", bytes(tmp_path) + b"\0" + b"0")
    code = (
        b'rate <- 3; cat(scale(2), table$n, Sys.getenv("OWN"), basename(getwd()), file_ext("a.A"))'
    )
    cell = (b"cell", b"\0".join([b"", b"0", code]))
    output, answers = talk_to_r(tmp_path, restore, (b"state", state), (b"state", b""), cell)
    assert output == b"6 1 2 yes sub A"
    assert b"warning" not in answers
    newer = state.replace(b" 1\n", b" 2\n", 1)
    assert (
        b"upgrade sandhost" in talk_to_r(tmp_path, restore, (b"state", newer), (b"state", b""))[1]
    )

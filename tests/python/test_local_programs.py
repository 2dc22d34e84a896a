"""What programs find in a `local` sandbox under settings that the conformance suite does not try."""

import json
import shutil
import subprocess
import zipfile

import pytest
import sandhost
from conftest import SANDHOST
from rigs import assert_var_tmp_is_fresh_and_runs_programs, config_for, output
from venvs import open_folder  # noqa: F401


def run(tmp_path, code, language="python", limits=None, **options):
    local = {"options": {"python": "/usr/bin/python3", **options}}
    config = {"timeout": "100s", "limits": limits or {}, "backends": {"local": local}}
    (tmp_path / "c.json").write_text(json.dumps(config))
    return output(
        SANDHOST, "run", "--config", tmp_path / "c.json", "--language", language, "-c", code
    )


def test_without_cgroups_the_size_is_shown_and_memory_is_still_measured(tmp_path):
    code = """
import mmap, os
total = open("/proc/meminfo").readline().split()[1]
print(total, os.cpu_count(), len(os.sched_getaffinity(0)), open("/sys/fs/cgroup/cpu.max").read(), end="")
if not os.fork():
    # The guest finds shared memory that no process has resident only by the machine's figures.
    held = []
    for _ in range(100):
        held.append(block := mmap.mmap(-1, 8 << 20))
        block.write(bytes(8 << 20))
        block.madvise(mmap.MADV_DONTNEED)
    os._exit(0)
print(os.wait()[1])
"""
    limits = {"memory": "128MiB", "cpus": 1}
    assert run(tmp_path, code, limits=limits, cgroup="none") == "131072 1 1 100000 100000\n9\n"


@pytest.mark.parametrize(
    ("target", "listing"),
    [("/mnt/data", "given\n"), ("/mnt/data/sub", "sub\n"), ("/mnt/other", "main.sh\n")],
)
def test_a_mount_at_mnt_data_wins(tmp_path, target, listing):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/given").touch()
    mounts = [{"source": str(tmp_path / "data"), "target": target}]
    assert run(tmp_path, "ls /mnt/data", "bash", mounts=mounts) == listing


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_pip_installs_beside_a_read_only_venv(tmp_path, open_folder, isolation):  # noqa: F811
    venv = open_folder / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "acme.py").write_text("version = 1")
    wheel = venv / "lib/acme-2-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("acme.py", "version = 2")
        archive.writestr(
            "acme-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 2"
        )
        archive.writestr("acme-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("acme-2.dist-info/RECORD", "")
    code = f"""
import os
show = "python3 -c 'import acme; print(acme.version)'"
os.system("pip install -q {wheel}")
import acme
print(acme.version, flush=True)
os.system(f"{{show}}; pip uninstall -qy acme; {{show}}")
"""
    assert run(tmp_path, code, python=f"{venv}/bin/python", isolation=isolation) == "2\n2\n1\n"


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_debians_chromium_needs_no_flag(tmp_path):
    code = "chromium --headless --dump-dom 'data:text/html,<p>hi' | grep -c '<p>hi</p>'"
    assert run(tmp_path, code, "bash") == "1\n"


@pytest.mark.slow
def test_duckdb_spills_where_it_would_be_killed():
    code = """import duckdb
duckdb.sql("create table numbers as select hash(range) as n from range(60_000_000)")
print(*duckdb.sql("select current_setting('threads'), count(n) from numbers").fetchall()[0])"""
    with sandhost.Host(config=config_for("local", {"storage": "disk"})) as host:
        result = host.run(code, limits={"memory": "400MiB", "cpus": 1}, timeout=300)
    assert (result.status, result.stdout) == ("ok", "1 60000000\n")


def test_a_mount_in_tmp_is_not_searched_for_the_codes_files(open_folder):  # noqa: F811
    options = {"mounts": [{"source": str(open_folder), "target": "/tmp/data"}]}
    code = "echo up; until [ -e /tmp/data/new ]; do sleep 0.01; done"
    with sandhost.Host(config=config_for("local", options)) as host:
        running = host.start(code, language="bash")
        running.read()
        (open_folder / "new").write_text("the caller's")
        result = running.wait()
    assert (result.status, result.warnings) == ("ok", [])


def test_var_tmp_is_writable():
    with sandhost.Host() as host:
        assert_var_tmp_is_fresh_and_runs_programs(host)

"""What a killed host leaves under `landlock` is removed, and nothing else is."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import cli, eventually
from venvs import open_folder, write  # noqa: F401

OPTIONS = {"isolation": "landlock", "python": "/usr/bin/python3"}
HOLDS_A_SESSION = f"""
import sys, sandhost
session = sandhost.Host(options={OPTIONS!r}, warm=False).session()
assert session.run(sys.argv[1]).ok
print(session.workspace, flush=True)
sys.stdin.read()
"""
MAKES_FILES = """
import os
os.makedirs("a/" * 100); open("a/mine", "w").write("data"); os.symlink(os.environ["TMPDIR"] + "/../../kept", "a/link")
os.chmod("a", 0)
"""


@pytest.fixture
def tmpdir(open_folder, monkeypatch):  # noqa: F811
    open_folder.chmod(0o1777)
    write(
        open_folder,
        {"kept/file": "", "c.json": json.dumps({"backends": {"local": {"options": OPTIONS}}})},
    )
    monkeypatch.setenv("TMPDIR", str(open_folder))
    monkeypatch.setenv("SANDHOST_CONFIG", str(open_folder / "c.json"))
    return open_folder


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def kill_together(pids):
    # Parents stop first, because a supervisor that sees its guest stop removes the folder. Children
    # die first, because a stopped process wakes if its parent's death orphans its group.
    for number, order in [(signal.SIGSTOP, pids), (signal.SIGKILL, reversed(pids))]:
        for pid in order:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    eventually(lambda: all(map(has_ended, pids)))


@contextlib.contextmanager
def live_host():
    command = [sys.executable, "-c", HOLDS_A_SESSION, MAKES_FILES]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        folder = Path(host.stdout.readline().strip()).parent
        assert folder.parent == Path(os.environ["TMPDIR"])
        yield host.pid, folder


def abandoned_folder():
    with live_host() as (pid, folder):
        kill_together([pid, *descendants(pid)])
    assert folder.exists()
    return pid, folder


def test_the_next_host_removes_them(tmpdir):
    pid, folder = abandoned_folder()
    assert cli("run", "-c", "pass").returncode == 0
    assert not folder.exists()
    assert (tmpdir / "kept/file").exists()
    assert cgroups_of(pid) == []


def cgroups_of(pid):
    walk = os.walk("/sys/fs/cgroup")
    # Under systemd they may lie in a scope with a similar name, which is systemd's own.
    named = [path for path, _, _ in walk if Path(path).name.startswith(f"sandhost-{pid}-")]
    return [path for path in named if not path.endswith(".scope")]


def test_gc_removes_them_and_nothing_else(tmpdir):
    with live_host() as (_, in_use), live_host() as (host, without_helper):
        _, folder = abandoned_folder()
        kill_together(descendants(host))
        write(tmpdir, {"sandhost-notes1/workspace/file": ""})
        (tmpdir / "sandhost-link01").symlink_to("kept")
        (tmpdir / "sandhost-copy01").mkdir(0o700)
        shutil.copy(folder / ".sandhost-owner", tmpdir / "sandhost-copy01", follow_symlinks=False)
        before = set(tmpdir.iterdir())
        assert f"folder {folder}\n" in cli("gc", "--dry-run").stdout
        assert set(tmpdir.iterdir()) == before
        assert f"removed folder {folder}\n" in cli("gc").stdout
        assert set(tmpdir.iterdir()) == before - {folder} >= {in_use, without_helper}
        assert (tmpdir / "kept/file").exists()
    cli("gc")
    assert not without_helper.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_stays(tmpdir):
    _, folder = abandoned_folder()
    for path in (folder, folder / ".sandhost-owner"):
        os.chown(path, 4321, 4321, follow_symlinks=False)
    cli("gc")
    assert (folder / "workspace").exists()


def test_a_cgroup_that_only_has_the_name_stays(tmpdir):
    with live_host() as (pid, _):
        own = cgroups_of(pid)
        if not own:
            pytest.skip("this user has no cgroups")
        lookalike = Path(own[0]).with_name(f"sandhost-1-{pid}")
        lookalike.mkdir()
        try:
            cli("gc")
            cli("run", "-c", "pass")
            assert lookalike.exists()
            assert cgroups_of(pid) == own
        finally:
            lookalike.rmdir()

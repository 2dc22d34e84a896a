"""Working on the caller's own folder, with `dir=` and `--dir`."""

import asyncio
import json
import os
import pty
import signal
import stat
import subprocess

import pytest
import sandhost
from both_hosts import on_both_hosts
from conftest import SANDHOST, cli, eventually
from folders import fill, run_in, snapshot
from mcp import Client, StdioServerParameters


@pytest.fixture
def host(config):
    with sandhost.Host(config) as opened:
        yield opened


WORK = """
echo more >>a.txt; chmod 755 a.txt; mv src lib; rm -r old; mkdir -p empty/inner locked
ln -s lib/b.txt link; rm was_file; mkdir was_file; echo 1 >was_file/x; rm -r was_dir; echo 2 >was_dir
echo 3 >locked/x; chmod 555 locked; echo 4 >$'odd \\xff\\n name'; mkdir node_modules; echo 5 >node_modules/m
"""
FILES = {"a.txt": "a", "src/b.txt": "b", "old/deep/c": "c", "was_file": "", "was_dir/x": ""}


def test_the_folder_ends_up_as_it_would_with_no_sandbox(host, tmp_path):
    ours, theirs = fill(tmp_path / "ours", FILES), fill(tmp_path / "theirs", FILES)
    subprocess.run(["bash", "-ec", WORK], cwd=theirs, check=True, umask=0o022)
    with host.session(dir=ours) as session:
        result = session.run(WORK, language="bash")
        assert (result.stderr, result.warnings) == ("", [])
        assert snapshot(ours) == snapshot(theirs)
        assert "old/deep/c" in result.deleted
        session.command("chmod u+w locked; echo 6 >locked/x; chmod u-w locked")
        assert (ours / "locked/x").read_text() == "6\n"
        assert stat.S_IMODE((ours / "locked").stat().st_mode) == 0o555


def test_spawn_refuses_a_bad_argument_at_once(host, tmp_path):
    with (
        host.session(dir=tmp_path) as session,
        pytest.raises(sandhost.SandhostError, match="bad argument"),
    ):
        session.spawn(["echo", object()])


def test_edits_made_outside_go_in_and_nothing_else_is_rewritten(host, tmp_path):
    fill(tmp_path, {f"d/{n}": "old" for n in range(100)})
    inode = (tmp_path / "d/0").stat().st_ino
    with host.session(dir=tmp_path) as session:
        (tmp_path / "d/1").write_text("new")
        (tmp_path / "d/2").unlink()
        (tmp_path / "d/3").rename(tmp_path / "moved")
        assert session.command("cat d/1 moved; ls d | wc -l").stdout == "newold98\n"
        session.write_file("written", "1")
        session.remove("d/4")
        assert (tmp_path / "written").exists()
        assert not (tmp_path / "d/4").exists()
        (tmp_path / "d/5").write_text("read")
        assert session.read_file("d/5") == b"read"
    assert (tmp_path / "d/0").stat().st_ino == inode


def test_a_change_on_both_sides_keeps_both(host, tmp_path):
    fill(tmp_path, dict.fromkeys(["both", "same", "d/edited", "d/plain", "deleted"], "old"))
    with host.session(dir=tmp_path) as session:
        running = session.spawn("echo up; read _; echo code | tee both same deleted new; rm -r d")
        running.read()
        fill(tmp_path, dict.fromkeys(["both", "d/edited", "d/added", "new"], "user"))
        (tmp_path / "same").write_text("code\n")
        (tmp_path / "deleted").unlink()
        running.write("\n")
        warnings = running.wait().warnings
        wanted = dict.fromkeys(["both", "d/edited", "d/added", "new"], "user")
        wanted |= dict.fromkeys(
            ["both.sandhost-conflict", "new.sandhost-conflict", "same", "deleted"], "code\n"
        )
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert {str(path.relative_to(tmp_path)): path.read_text() for path in files} == wanted
        assert [each.split("'")[1] for each in warnings] == ["both", "new", "d/edited"]
        assert session.command("cat both d/edited d/added").stdout == "useruseruser"


def test_changes_come_back_after_a_timeout_and_from_the_background(host, tmp_path):
    with host.session(dir=tmp_path) as session:
        assert session.command("touch early; sleep 600", timeout=2).status == "timeout"
        assert (tmp_path / "early").exists()
        session.spawn("touch unawaited")
        eventually((tmp_path / "unawaited").exists)
        output = b"".join(chunk.data for chunk in session.start("open('f', 'w'); print(1)"))
        assert (output, (tmp_path / "f").exists()) == (b"1\n", True)
        with session.watch() as watch:
            session.command("(sleep 0.3; touch late) >/dev/null 2>&1 &")
            assert watch.read(60) == sandhost.Change("late", "created", "file")
    assert (tmp_path / "late").exists()


def test_asyncio(config, tmp_path):
    async def main():
        async with sandhost.AsyncHost(config) as host, host.session(dir=tmp_path) as session:
            cells = [session.start(f"open('log', 'a').write('{n}');") for n in range(5)]
            await asyncio.gather(*(cell.wait() for cell in cells))
            async with await session.watch() as watch:
                await session.make_dir("d")
                assert await watch.read() == ("d", "created", "directory")
            await session.move("log", "d/log")
            assert (await session.stat("d/log")).size == 5
            assert [chunk.data async for chunk in session.start("print(1)")] == [b"1\n"]

    asyncio.run(main())
    # Calls that are made at once may reach a server in any order.
    log = (tmp_path / "d/log").read_text()
    assert "".join(sorted(log) if config else log) == "01234"


def test_a_bad_folder_or_argument_raises(host, tmp_path):
    with pytest.raises(FileNotFoundError):
        host.session(dir=tmp_path / "nope")
    with (
        host.session(dir=tmp_path) as session,
        pytest.raises(sandhost.RequestError, match="timout"),
    ):
        session.run("1", timout=1)
    with pytest.raises(sandhost.SessionError):
        session.run("1")


def test_a_folder_that_does_not_fit_is_refused_and_a_later_file_is_named(host, tmp_path):
    (tmp_path / "big").write_bytes(bytes(3 << 20))
    with pytest.raises(OSError, match=r"'big' did not go in.*limits\.disk"):
        host.session("fits", dir=tmp_path, limits={"disk": "2MiB"})
    (tmp_path / "big").write_bytes(bytes(1))
    with host.session("fits", dir=tmp_path, limits={"disk": "2MiB"}) as session:
        session.command("head -c 1500000 /dev/zero >$HOME/full")
        (tmp_path / "big").write_bytes(bytes(1 << 20))
        assert "'big' did not go in" in session.command("rm $HOME/full").warnings[0]
        assert session.command("wc -c <big").stdout == f"{1 << 20}\n"


def test_hostile_files_do_no_harm(tmp_path):
    folder, secret = fill(tmp_path / "folder", {"d/x": "old"}), tmp_path / "secret"
    secret.write_text("secret")
    (folder / "link").symlink_to(secret)
    os.mkfifo(folder / "pipe")
    code = f"""
    cat link; rm link; echo mine >link; rm -r d; ln -s {tmp_path} d
    touch suid; chmod 6755 suid; mkfifo fifo; truncate -s 2G sparse
    """
    done = run_in(folder, code)
    assert (done.returncode, done.stdout, secret.read_text()) == (125, "", "secret")
    assert sorted(os.listdir(tmp_path)) == ["folder", "secret"]
    assert sorted(os.listdir(folder)) == ["d", "link", "pipe", "suid"]
    assert stat.S_IMODE((folder / "suid").stat().st_mode) == 0o755
    for said in "'pipe' did not go in", "'fifo' did not come back", "'sparse' did not come back":
        assert said in done.stderr


def test_a_file_is_not_deleted_if_its_new_name_cannot_come_back(tmp_path):
    done = run_in(fill(tmp_path, {"data": "1"}), "mkdir d; mv data d; chmod 000 d")
    assert (done.returncode, (tmp_path / "data").read_text()) == (125, "1")
    assert "'data' was not deleted" in done.stderr


def test_a_later_session_of_the_same_name_is_not_synced(host, tmp_path):
    first = host.session("reused", dir=tmp_path)
    host.run("", session=first.id, closes_session=True)
    with host.session("reused") as second:
        second.write_file("secret", "")
        first.close()
    assert os.listdir(tmp_path) == []


@on_both_hosts
def test_run_is_a_script_that_leaves_only_its_own_changes(tmp_path):
    fill(tmp_path, {"main.py": "value = 42"})
    code = "import main, os, sys; os.system('sleep 600 &'); print(main.value, input()); sys.exit(3)"
    done = cli("run", "--dir", tmp_path, "-e", "PYTHONDONTWRITEBYTECODE=1", "-c", code, input="in")
    assert (done.returncode, done.stdout, done.stderr) == (3, "42 in\n", "")
    assert os.listdir(tmp_path) == ["main.py"]
    result = json.loads(run_in(tmp_path, "mv main.py new", "--json").stdout)
    assert (result["files"][0]["path"], result["deleted"]) == ("new", ["main.py"])


@on_both_hosts
def test_a_dry_run_lists_the_changes_and_writes_nothing(tmp_path):
    before = snapshot(fill(tmp_path, {"a": "a", "b": "b", "c": "c"}))
    done = run_in(tmp_path, "echo >a; rm b; mkdir d; touch d/e", "--dry-run")
    listed = ["write a", "write d", "write d/e", "delete b"]
    assert done.stderr.splitlines() == [f"sandhost: would {each}" for each in listed]
    assert (done.returncode, snapshot(tmp_path)) == (0, before)
    assert "requires --dir" in cli("run", "--dry-run", "-c", "1").stderr


def test_a_crash_leaves_each_file_whole(tmp_path):
    names = [f"{n:03}" for n in range(100)]
    fill(tmp_path, dict.fromkeys(names, "old"))
    code = (
        "import os\nfor name in os.listdir(): name.isdigit() and open(name, 'w').write('n' * 2**21)"
    )
    with subprocess.Popen([SANDHOST, "run", "--dir", tmp_path, "-c", code]) as running:
        while (tmp_path / "001").stat().st_size == 3:
            assert running.poll() is None
        running.send_signal(signal.SIGKILL)
    assert {(tmp_path / name).stat().st_size for name in names} <= {3, 2**21}
    # A kill between a file's link and its rename can leave that one file, which is whole too.
    assert all(path.stat().st_size == 2**21 for path in tmp_path.glob(".*"))


@on_both_hosts
def test_an_interactive_shell_syncs_as_it_goes(tmp_path):
    terminal, inside = pty.openpty()
    command = [SANDHOST, "shell", "--dir", tmp_path]
    with subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside) as shell:
        seen = b""
        while b"sandbox:" not in seen:
            seen += os.read(terminal, 4096)
        os.write(
            terminal, b"touch first; until [ -e answer ]; do sleep 0.1; done; touch last; exit\n"
        )
        eventually((tmp_path / "first").exists)
        (tmp_path / "answer").touch()
        assert shell.wait(60) == 0
    os.close(terminal)
    os.close(inside)
    assert (tmp_path / "last").exists()
    assert cli("shell", "--dir", tmp_path, input="rm first").returncode == 0
    assert not (tmp_path / "first").exists()


@on_both_hosts
def test_mcp(tmp_path):
    async def main():
        arguments = ["mcp", "--dir", str(fill(tmp_path, {"a": "1"}))]
        server = StdioServerParameters(command=SANDHOST, args=arguments, env=dict(os.environ))
        async with Client(server) as client:
            await client.call_tool("run_command", {"command": "mv a b"})
            assert os.listdir(tmp_path) == ["b"]
            (tmp_path / "b").write_text("2")
            assert (await client.call_tool("read_file", {"path": "b"})).content[0].text == "2"
            result = await client.call_tool(
                "write_file", {"path": "s/.git", "content": "gitdir: x"}
            )
            assert "git could run or obey them: 's/.git'" in result.content[1].text

    asyncio.run(main())

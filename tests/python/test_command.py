"""The `command` backend, with real bwrap and a real sshd."""

import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import sandhost
from conform_with import CLAIMS
from conftest import SANDHOST, cli, eventually, is_running
from hosted_service import AS_USER
from rigs import config_for, outcome
from ssh_server import JAIL, ssh_server

# This confines the guest well, and each test changes one part of it.
BWRAP = """bwrap --unshare-user --unshare-net --unshare-ipc --unshare-pid --as-pid-1
    --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --proc /proc --dev /dev --tmpfs /tmp --tmpfs /workspace --chdir /workspace
    --perms 0555 --file 3 /sandhost-guest"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def bwrap(old="", new="", as_user=AS_USER):
    assert old in BWRAP
    command = shlex.join([*as_user, *BWRAP.replace(old, new).split(), "/sandhost-guest"])
    return ["sh", "-c", f'exec {command} "$@" 3<"$0"', "{guest}"]


def host_with(start, more=None, **options):
    return sandhost.Host(config=config_for("command", {"start": start, **options}, **more or {}))


def refusal(start, **options):
    with host_with(start, **options) as host:
        result = outcome(host)
    assert result.status == "rejected", result
    return result.error.message


@pytest.fixture(scope="module")
def server():
    with ssh_server() as running:
        yield running


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.mark.parametrize("way", ["bwrap", "ssh"])
def test_a_jail_has_sessions_files_and_limits(way, server):
    start = [str(JAIL), "{guest}"] if way == "bwrap" else [*server.ssh, server.jail, server.guest]
    with host_with(start, isolation="jail", **CLAIMS) as host:
        with host.session(language="bash") as session:
            session.write_file("in", bytes(range(256)))
            session.run("x=42")
            result = session.run("echo $x $PWD $HOME; cp in out")
        assert (result.stdout, result.isolation) == ("42 /workspace /tmp\n", "jail")
        assert [(each.path, each.content) for each in result.files] == [("out", bytes(range(256)))]
        hog = "import time; held = b'x' * (200 << 20); time.sleep(60)"
        assert host.run(hog, limits={"memory": "64MiB"}).status == "out_of_memory"


def test_nothing_is_claimed_that_the_config_does_not_state(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(config_for("command", {"start": bwrap()})))
    report = json.loads(
        cli("doctor", "--json", "--config", tmp_path / "c.json", "--backend", "it").stdout
    )
    assert (report["usable"], report["isolation"]) == (True, "command")
    assert (report["abilities"], report["limits"]) == (["sessions", "live_input"], {})
    with host_with(bwrap()) as host:
        assert "`memory`" in outcome(host, limits={"memory": "64MiB"}).error.message


@pytest.mark.parametrize(
    ("old", "new", "cause", "cure"),
    [
        ("--unshare-net", "", "a network", "--unshare-net"),
        ("--unshare-user", "--unshare-user --uid 0", "runs as root", "setpriv"),
        ("--unshare-user", "--unshare-user --cap-add CAP_NET_ADMIN", "capabilities", "--cap-drop"),
        ("--chdir", "--dir /workspace/mine --chdir", "is not empty", "--tmpfs /workspace"),
        ("--chdir", "--remount-ro /workspace --chdir", "is not writable", "--tmpfs /workspace"),
    ],
)
def test_a_guest_that_is_not_confined_runs_code_only_if_the_config_says_so(old, new, cause, cure):
    message = refusal(bwrap(old, new))
    assert [each for each in (cause, cure, "`unconfined: true`") if each not in message] == []
    assert "Also" not in message or cause == "runs as root"
    with host_with(bwrap(old, new), unconfined=True, isolation="jail") as host:
        result = host.run("echo 42", language="bash")
    assert (result.stdout, result.isolation) == ("42\n", "unconfined")


@needs_root
def test_root_under_another_id_is_still_root():
    assert "runs as root" in refusal(bwrap("--unshare-user", "--unshare-user --uid 1000", []))


def test_every_fault_of_a_plain_login_is_named(server):
    (server.home / "notes").touch()
    message = refusal([*server.ssh, server.guest])
    assert "a network" in message and "is not empty" in message and "root" not in message


def in_own_network(setup, command):
    """Returns what a shell prints in a network namespace that has no way out."""
    script = f"PATH=$PATH:/usr/sbin; ip link set lo up; {setup}; {command}"
    return subprocess.run(["unshare", "--net", "sh", "-c", script], capture_output=True, text=True)


@needs_root
@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        (":", "shares a network"),
        (
            "ip link add near type veth peer far; ip link set near up; "
            "ip address add 10.0.0.2/24 dev near; ip route add default via 10.0.0.1",
            "the interface near is up",
        ),
    ],
)
def test_a_network_is_found_without_a_packet(setup, cause, tmp_path):
    config = config_for("command", {"start": bwrap("--unshare-net", "")})
    (tmp_path / "c.json").write_text(json.dumps(config))
    run = f"{SANDHOST} run --config {tmp_path}/c.json -c 1; grep ^Ip: /proc/net/snmp"
    done = in_own_network(setup, run)
    assert cause in done.stderr
    counts = dict(zip(*map(str.split, done.stdout.splitlines()), strict=True))
    assert (counts["OutRequests"], counts["OutNoRoutes"]) == ("0", "0")


def test_two_sandboxes_never_share_a_working_folder(open_folder):
    start = bwrap("--tmpfs /workspace", f"--bind {open_folder} /workspace")
    with host_with(start) as host, host.session(language="bash"):
        assert "in use by another sandbox" in refusal(start)


def test_the_working_folder_may_be_tmp():
    with host_with(bwrap("--chdir /workspace", "--chdir /tmp")) as host:
        result = host.run("touch $TMPDIR/left kept", language="bash")
    assert [each.path for each in result.files] == ["kept"]


@pytest.mark.parametrize(
    ("old", "new", "claim"),
    [
        ("--as-pid-1", "", "own_pids"),
        ("--dev /dev", "--dir /dev", "terminal"),
        ("--tmpfs /tmp", "--tmpfs /tmp --dir /tmp/mine", "own_root"),
        ("--unshare-ipc", "", "memory"),
        ("--unshare-net", "", "loopback"),
    ],
)
def test_a_claim_that_the_guest_cannot_confirm_is_refused(old, new, claim):
    key = "enforces" if claim == "memory" else "abilities"
    message = refusal(bwrap(old, new), unconfined=True, **{key: [claim]})
    assert f"cannot confirm `{claim}`, because" in message


def test_a_bare_guest_confirms_no_claim_of_its_own():
    message = refusal(["{guest}"], unconfined=True, **CLAIMS)
    for claim in ("loopback", "own_root", "own_pids", "memory", "processes"):
        assert f"`{claim}`" in message


def test_only_named_variables_reach_the_command_and_none_reaches_code(monkeypatch):
    for name in ("SECRET", "NEEDED", "SSH_AUTH_SOCK"):
        monkeypatch.setenv(name, "hunter2")
    start = ["sh", "-c", 'SEEN=${SECRET+secret}${NEEDED+needed} exec "$0" "$@"', "{guest}"]
    with host_with(start, unconfined=True, pass_env=["NEEDED"]) as host:
        environment = host.run("env", language="bash").stdout
    assert "SEEN=needed\n" in environment and "hunter2" not in environment


def test_an_unconfined_session_leaves_the_users_files_alone(server):
    (server.home / "notes").write_text("mine")
    (server.home / "notes").chmod(0o444)
    before = sorted(server.home.rglob("*"))
    resist = f"ln -s {server.home} home; mkdir -p a/b; touch a/b/c $HOME/h $TMPDIR/t; chmod 0 a/b"
    with (
        host_with([*server.ssh, server.guest], unconfined=True) as host,
        host.session(language="bash") as session,
    ):
        empty = session.save_workspace()
        assert session.run("ls -A; touch made").stdout == ""
        session.restore_workspace(empty)
        session.rollback(session.snapshot())
        scratch = Path(session.run(f"{resist}; dirname $PWD").stdout.strip())
        assert sorted(os.listdir(scratch)) == ["tmp", "workspace"]
    assert not scratch.exists()
    assert sorted(server.home.rglob("*")) == before
    assert (server.home / "notes").read_text() == "mine"


@pytest.mark.parametrize("ending", ["", "kill -9 $PPID"])
def test_an_unconfined_guest_ends_its_own_processes_and_no_other(ending, tmp_path):
    # This `sleep` is in the guest's process group, and `exec` makes it the guest's child.
    script = f'sleep 7001 <&- >&- 2>&- & echo $! >{tmp_path}/pid; exec "$0" "$@"'
    code = f"dirname $PWD >{tmp_path}/scratch; setsid -f sleep 7002 >&- 2>&-; {ending}"
    with host_with(["sh", "-c", script, "{guest}"], unconfined=True) as host:
        assert host.run(code, language="bash").status == ("lost" if ending else "ok")
    try:
        assert is_running("sleep 7001") and not is_running("sleep 7002")
        assert not Path((tmp_path / "scratch").read_text().strip()).exists()
    finally:
        os.kill(int((tmp_path / "pid").read_text()), 9)


def test_an_unconfined_guest_removes_a_tree_that_is_deeper_than_its_limit_on_fds():
    code = "dirname $PWD; mkdir -p $TMPDIR/$(printf 'd/%.0s' {1..300})"
    with host_with(["prlimit", "--nofile=200", "{guest}"], unconfined=True) as host:
        result = host.run(code, language="bash")
    assert (result.status, Path(result.stdout.strip()).exists()) == ("ok", False)


def test_a_relative_program_is_beside_the_config_and_not_in_the_working_folder(tmp_path):
    for folder in ("config", "project"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "start").write_text(f'#!/bin/sh\nSEEN="{folder} $1" exec "$2" "$3"')
        (tmp_path / folder / "start").chmod(0o755)
    config = config_for("command", {"start": ["./start", "a/b", "{guest}"], "unconfined": True})
    (tmp_path / "config/c.json").write_text(json.dumps(config))
    words = ["--config", "../config/c.json", "-l", "bash", "-c", "echo $SEEN"]
    assert cli("run", *words, cwd=tmp_path / "project").stdout == "config a/b\n"


@pytest.mark.parametrize("name", ["KEY=hunter2", "${HOME}"])
def test_pass_env_takes_only_names(name, tmp_path):
    config = config_for("command", {"start": ["true"], "pass_env": [name]})
    (tmp_path / "c.json").write_text(json.dumps(config))
    said = cli("config", "check", tmp_path / "c.json").stderr
    assert "the name of a variable" in said and "hunter2" not in said


def test_what_the_command_says_beside_the_guest_does_no_harm():
    chatter = "echo welcome; (while kill -0 $$; do echo warning >&2; sleep 0.01; done >&- <&-) &"
    with host_with(["sh", "-c", f'{chatter} exec "$0" "$@"', "{guest}"], unconfined=True) as host:
        assert host.run("sleep 0.2; echo 42", language="bash").stdout == "42\n"


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ([], "must be the command that starts the guest"),
        (["ssh box guest"], "each argument a word of its own"),
        (["sh", "-c", "echo no route >&2; exit 3"], "exited with status 3, and said: no route"),
        (["true"], "must end by running the guest"),
        (["sh", "-c", "exec {guest}"], 'pass on "$@"'),
        (["sh", "-c", "yes"], "does not start the guest"),
        (["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])", "{guest}"], "ssh -T"),
        (bwrap("--proc /proc", ""), "--proc /proc"),
        (bwrap("--tmpfs /tmp", "--ro-bind /usr /tmp"), "--tmpfs /tmp"),
        ([str(JAIL)], "must be the path of sandhost's guest"),
    ],
)
def test_a_command_that_cannot_work_is_explained(start, said):
    with host_with(start, unconfined=True) as host:
        assert said in outcome(host).error.message


def test_a_command_that_hangs_is_killed_with_its_children():
    start = ["sh", "-c", "echo Password: >&2; sleep 7003; :"]
    with host_with(start, {"start_timeout": "500ms"}) as host:
        assert "start_timeout" in outcome(host).error.message
    eventually(lambda: not is_running("sleep 7003"))

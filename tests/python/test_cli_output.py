"""What the code prints reaches the command line's own streams whole, or the user is told."""

import contextlib
import json
import os
import pty
import resource
import subprocess
import tty

import pytest
from both_hosts import on_both_hosts
from conftest import SANDHOST, cli
from rigs import output

LINES = 400_000
EXPECTED = "".join(f"{number}\n" for number in range(LINES))
PRINT_LINES = f"for number in range({LINES}): print(number)"


def sandhost(*arguments, input=b"", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([SANDHOST, *map(str, arguments)], input=input, timeout=120, **options)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", PRINT_LINES),
        ("bash", f"seq 0 {LINES - 1}"),
        ("javascript", f"console.log([...Array({LINES}).keys()].join('\\n'))"),
    ],
)
def test_a_file_gets_all_of_the_output(tmp_path, language, code):
    with open(tmp_path / "out", "wb") as file:
        done = sandhost("run", "-l", language, "-c", code, stdout=file)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "out").read_bytes() == EXPECTED.encode()


@pytest.mark.parametrize("command", [["run", "-l", "bash", "-"], ["shell"]])
@on_both_hosts
def test_pipes_get_all_of_both_streams(command):
    done = sandhost(*command, input=f"seq 0 {LINES - 1}; seq 0 {LINES - 1} >&2".encode())
    assert done.returncode == 0
    assert done.stdout == done.stderr == EXPECTED.encode()


@on_both_hosts
def test_a_terminal_gets_all_of_the_output():
    near, far = pty.openpty()
    tty.setraw(far)
    command = [SANDHOST, "run", "-l", "bash", "-c", f"seq 0 {LINES - 1}"]
    shown = bytearray()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=far) as process:
        os.close(far)
        # Reading a terminal fails with EIO once its other end is closed.
        with open(near, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while piece := screen.read(65536):
                shown += piece
    assert process.returncode == 0
    assert shown == EXPECTED.encode()


@on_both_hosts
def test_the_output_is_not_held_in_memory():
    size = 256 << 20
    command = [SANDHOST, "run", "-l", "bash", "-c", f"head -c {size} /dev/zero; read"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        received = 0
        while received < size and (piece := process.stdout.read1(1 << 20)):
            received += len(piece)
        assert received == size
        with open(f"/proc/{process.pid}/status") as status:
            [peak_kib] = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
        process.communicate(b"\n")
    assert peak_kib < 64 << 10


@pytest.mark.parametrize("limit", [4096, 1 << 20])
@pytest.mark.parametrize("where", ["flag", "backend"])
def test_a_limit_that_the_user_set_holds_and_is_reported(tmp_path, limit, where):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"backends": {"local": {"limits": {"output": limit}}}}))
    setting = ["--set", f"limits.output={limit}"] if where == "flag" else ["--config", config]
    done = cli("run", *setting, "-l", "bash", "-c", f"seq 0 {LINES - 1}")
    assert (done.returncode, len(done.stdout) <= limit) == (0, True)
    assert done.stdout.endswith(f"{LINES - 1}\n")
    assert "output was cut" in done.stderr
    assert "`limits.output`" in done.stderr


@on_both_hosts
def test_json_holds_its_output_and_so_keeps_the_default_limit():
    done = cli("run", "--json", "-l", "bash", "-c", f"seq 0 {LINES - 1}")
    assert len(json.loads(done.stdout)["stdout"]) <= 1 << 20
    assert "output was cut" in done.stderr


@pytest.mark.parametrize(
    ("command", "input"),
    [
        (["run", "-c", "print(1)"], ""),
        (["run", "-c", "print(1)", "--output-dir", "out"], ""),
        (["run", "-l", "bash", "-c", "yes", "--timeout", "10m"], ""),
        (["shell"], "echo 1"),
        (["batch", "-"], '{"code": "1"}'),
        (["completion", "bash"], ""),
    ],
)
@on_both_hosts
def test_a_full_disk_is_a_failure(tmp_path, command, input):
    with open("/dev/full", "wb") as full:
        done = sandhost(*command, input=input.encode(), stdout=full, cwd=tmp_path)
    assert done.returncode == 125
    assert b"cannot write to standard output: No space left on device" in done.stderr


def test_a_full_disk_under_standard_error_is_a_failure():
    with open("/dev/full", "wb") as full:
        assert sandhost("run", "-l", "bash", "-c", "echo 1 >&2", stderr=full).returncode == 125


def test_a_file_size_limit_is_a_failure(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))

    with open(tmp_path / "out", "wb") as file:
        done = sandhost("run", "-c", PRINT_LINES, stdout=file, preexec_fn=limit_files)
    assert done.returncode == 125
    assert b"File too large" in done.stderr


def test_a_file_that_cannot_be_saved_leaves_the_earlier_one(tmp_path):
    (tmp_path / "out").mkdir()
    script = """mount -t tmpfs -o size=64k none out; echo earlier >out/made
"$@" || echo $?; ls -A out; head -c 20 out/made"""
    run = ["run", "--output-dir", "out", "-c", "open('made', 'w').write('x' * 200_000)"]
    command = ["unshare", "--map-root-user"] if os.geteuid() else ["unshare"]
    shown = output(
        *command, "--mount", "sh", "-ec", script, "sh", SANDHOST, *run, cwd=tmp_path, input=""
    )
    assert shown == "125\nmade\nearlier\n"

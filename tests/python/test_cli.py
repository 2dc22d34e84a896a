"""The subcommands of `sandhost`, run as a user would run them."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from both_hosts import on_both_hosts
from conftest import SANDHOST, cli, eventually, is_running


def batch(text, *arguments):
    done = cli("batch", "-", *arguments, input=text)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def lines(*requests):
    return "".join(json.dumps(request) + "\n" for request in requests)


def read_until(fd, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([fd], [], [], 30)[0], seen
        seen += os.read(fd, 4096)
    return seen


@on_both_hosts
def test_run_keeps_the_streams_apart_and_passes_input():
    done = cli("run", "-c", "import sys; print(input()); sys.exit('err')", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (1, "in\n", "err\n")


@on_both_hosts
def test_code_comes_from_a_file_or_from_input(tmp_path):
    (tmp_path / "a.sh").write_text("echo $V")
    assert cli("run", tmp_path / "a.sh", "-e", "V=1").stdout == "1\n"
    assert cli("run", "-", "--language", "js", input="console.log(2)").stdout == "2\n"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["-c", "exit(7)"], 7, ""),
        (["-c", "while 1: pass", "--timeout", "200ms"], 124, "timeout of 200ms"),
        (["-c", "b'x' * (1 << 30)", "--memory", "64mb"], 137, "memory limit of 64MiB"),
        (["-c", "1", "--timeout", "soon"], 125, "not a duration"),
        (["-c", "1", "--input", "/no/such"], 125, "/no/such"),
        (["/no/such.py"], 125, "No such file"),
        (["/dev/zero"], 125, "too large"),
        (["--nope"], 125, "--nope"),
    ],
)
@on_both_hosts
def test_exit_status_and_message(arguments, status, said):
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr


def test_a_mistake_in_the_hosts_flags_is_named():
    for flag, value, said in (
        ("--backend", "locl", "did you mean 'local'"),
        ("--policy", "p.yaml", "p.yaml"),
    ):
        done = cli("run", "-c", "1", flag, value)
        assert (done.returncode, done.stdout, said in done.stderr) == (125, "", True)


@on_both_hosts
def test_an_idle_input_pipe_does_not_block():
    with subprocess.Popen([SANDHOST, "run", "-c", "exit(3)"], stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@on_both_hosts
def test_a_signal_cancels_and_cleans_up(number):
    command = [SANDHOST, "run", "-l", "bash", "-c", "echo up; sleep 611"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert not is_running("sleep 611")


@on_both_hosts
def test_a_closed_output_pipe_stops_the_code():
    done = subprocess.run(
        f"'{SANDHOST}' run -l bash -c yes --timeout 10m </dev/null | head -1",
        shell=True,
        capture_output=True,
        timeout=60,
    )
    assert done.stdout == b"y\n"


@on_both_hosts
def test_files_and_pictures_are_saved_and_named(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.csv").write_text("1")
    code = "import shutil, matplotlib.pyplot as p; shutil.copy('data/in.csv', 'data/out.csv'); p.plot([1])"
    done = cli("run", "-c", code, "--input", tmp_path / "data", "--output-dir", tmp_path / "out")
    assert (tmp_path / "out/data/out.csv").read_text() == "1"
    assert (tmp_path / "out/display-1.png").read_bytes().startswith(b"\x89PNG")
    assert f"saved {tmp_path}/out/display-1.png" in done.stderr
    assert "--output-dir" in cli("run", "-c", "open('f', 'w')").stderr


@on_both_hosts
def test_saving_follows_no_symlink(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "kept").write_text("old")
    (tmp_path / "out/file").symlink_to(tmp_path / "kept")
    (tmp_path / "out/folder").symlink_to(tmp_path)
    code = "mkdir folder; echo new | tee file folder/kept"
    assert cli("run", "-l", "bash", "-c", code, "--output-dir", tmp_path / "out").returncode == 125
    assert (tmp_path / "kept").read_text() == "old"
    assert (tmp_path / "out/file").read_text() == "new\n"


@on_both_hosts
def test_batch_keeps_order_and_sessions():
    results = batch(
        lines(
            {"id": "slow", "code": "import time; time.sleep(0.3); n = 1", "session": "s"},
            {"id": "other", "code": "print('n' in dir())", "session": "t"},
            *[{"id": n, "code": "n += 1; print(n)", "session": "s"} for n in range(20)],
        ),
        "--jobs",
        "8",
    )
    assert [result["id"] for result in results] == ["slow", "other", *map(str, range(20))]
    assert [result["stdout"] for result in results[1:]] == [
        "False\n",
        *(f"{n}\n" for n in range(2, 22)),
    ]


@on_both_hosts
def test_a_bad_line_is_named_and_the_others_run():
    text = '\ufeff{"code": "1"}\r\n\n  \nnope\n{"id": "x", "cod": ""}\n{"code": "", "language": "cobol"}\n{"code": "1"}'
    results = batch(text)
    assert [result["status"] for result in results] == ["ok", *["rejected"] * 3, "ok"]
    assert [result["error"]["message"][:7] for result in results[1:4]] == [
        "line 4:",
        "line 5:",
        "line 6:",
    ]
    assert results[2]["id"] == "x"


def test_a_vast_line_is_refused():
    results = batch("x" * (257 << 20) + '\n{"code": "1"}\n')
    assert [result["status"] for result in results] == ["rejected", "ok"]
    assert "256MiB" in results[0]["error"]["message"]


def test_batch_streams_in_bounded_memory():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([SANDHOST, "batch", "-"], **pipes, bufsize=0) as process:
        results = open(process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115

        def peak_after(rounds):
            for _ in range(rounds):
                process.stdin.write(b'{"code": "1", "session": "s"}\n' * 50 + b"bad\n" * 50)
                assert all(results.readline() for _ in range(100))
            status = Path(f"/proc/{process.pid}/status").read_text()
            return int(status.split("VmHWM:")[1].split()[0])

        assert -peak_after(20) + peak_after(300) < 1024


def test_batch_shows_progress_only_on_a_terminal(tmp_path):
    (tmp_path / "r").write_text(lines({"code": "1"}, {"code": "1/0"}))
    assert cli("batch", tmp_path / "r").stderr == ""
    near, far = pty.openpty()
    subprocess.run(
        [SANDHOST, "batch", tmp_path / "r"], stdout=subprocess.DEVNULL, stderr=far, check=True
    )
    assert b"100%" in read_until(near, b"1 ok, 1 not ok")


@on_both_hosts
def test_ctrl_c_ends_a_batch_with_a_result_for_what_had_begun(tmp_path):
    (tmp_path / "r").write_text(lines(*[{"code": "sleep 612", "language": "bash"}] * 50))
    with subprocess.Popen(
        [SANDHOST, "batch", tmp_path / "r", "-j", "2"], stdout=subprocess.PIPE
    ) as process:
        eventually(lambda: is_running("sleep 612"))
        process.send_signal(signal.SIGINT)
        assert [json.loads(line)["status"] for line in process.stdout] == ["cancelled"] * 2
    assert process.returncode == 130
    assert not is_running("sleep 612")


def test_doctor_and_config_check(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text(
        "default_backend: local\nbackends:\n  bad: {plugin: local, options: {python: /no/such}}"
    )
    done = cli("doctor", "--config", config)
    assert done.returncode == 0
    assert "local (default): usable" in done.stdout
    assert "bad: not usable\n  problem    there is no program at /no/such" in done.stdout
    assert cli("doctor", "--config", config, "--backend", "bad").returncode == 1
    assert cli("config", "check", config).returncode == 0
    config.write_text("\ntimout: 1")
    done = cli("config", "check", config)
    assert done.returncode == 1
    assert "c.yaml:2: timout" in done.stderr


def test_without_user_namespaces_it_falls_back_and_says_so(tmp_path):
    config = tmp_path / "c.yaml"
    jail = [
        "bwrap",
        "--unshare-user",
        "--disable-userns",
        "--uid",
        "1",
        "--dev-bind",
        "/",
        "/",
        SANDHOST,
    ]

    def jailed(options, *arguments):
        config.write_text(f"backends: {{local: {{options: {{{options}}}}}}}")
        return subprocess.run(
            [*jail, *arguments, "--config", config], input="", capture_output=True, text=True
        ).stdout

    result = json.loads(jailed("", "run", "-c", "print(1)", "--json"))
    assert (result["stdout"], result["isolation"]) == ("1\n", "landlock")
    assert "user namespaces are denied" in jailed("", "doctor")
    assert (
        json.loads(jailed("isolation: namespaces", "run", "-c", "1", "--json"))["status"]
        == "unavailable"
    )


@on_both_hosts
def test_shell_on_a_terminal():
    near, far = pty.openpty()
    fcntl.ioctl(near, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    settings = termios.tcgetattr(far)
    with subprocess.Popen([SANDHOST, "shell"], stdin=far, stdout=far, stderr=far) as process:
        read_until(near, b"sandbox:/workspace$")
        os.write(near, b"stty size; sleep 613\n")
        read_until(near, b"30 100")
        eventually(lambda: is_running("sleep 613"))
        os.write(near, b"\x03")
        read_until(near, b"sandbox:/workspace$")
        fcntl.ioctl(near, termios.TIOCSWINSZ, struct.pack("4H", 41, 97, 0, 0))
        # This terminal does not control the process, so the kernel sends no signal itself.
        process.send_signal(signal.SIGWINCH)
        os.write(near, b"until stty size | grep -x '41 97'; do sleep 0.1; done; exit 4\n")
        assert process.wait(30) == 4
    assert termios.tcgetattr(far) == settings


@on_both_hosts
def test_shell_on_pipes():
    assert cli("shell", input="x=4\necho ${x}2\n").stdout == "42\n"
    assert cli("shell", "-l", "python", input="print(6*7)").stdout == "42\n"


@pytest.mark.parametrize("command", ["", "run", "batch", "shell", "mcp", "doctor", "config check"])
def test_help_shows_examples(command):
    assert "Examples:" in cli(*command.split(), "--help").stdout


def test_set_overrides_a_key_with_text():
    done = cli("run", "--set", "env.V=a: 'b'=", "--set", "env.W=2", "-l", "bash", "-c", "echo $V$W")
    assert done.stdout == "a: 'b'=2\n"
    assert "did you mean 'disk'" in cli("run", "--set", "limits.dsk=1", "-c", "").stderr
    assert "a key above it" in cli("run", "--set", "env=1", "--set", "env.V=1", "-c", "").stderr

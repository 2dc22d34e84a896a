"""A stalled file, pipe, engine or plugin cannot keep the server or the command line from exiting.

Each test holds the stall until it has its answer, and compares no times.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import sandhost
from both_hosts import on_both_hosts
from conftest import SANDHOST, eventually, is_running
from serving import BUILD, generated, serving, token_of

each_stop_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def stalled_reader_of(fifo):
    """Waits until a process opens the FIFO, and yields the end for which that process waits."""
    opened = []

    def has_reader():
        with contextlib.suppress(OSError):
            opened.append(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK))
        return opened

    eventually(has_reader)
    with open(opened[0], "w") as writer:
        yield writer


@pytest.fixture
def unread_pipe():
    """The writing end of a pipe that nothing reads."""
    reading, writing = os.pipe()
    yield writing
    os.close(reading)
    os.close(writing)


def is_full(pipe):
    return not select.select([], [pipe], [], 0)[1]


def fill(pipe):
    while not is_full(pipe):
        os.write(pipe, bytes(select.PIPE_BUF))


@pytest.fixture
def full_pipe(unread_pipe):
    fill(unread_pipe)
    return unread_pipe


@pytest.fixture
def silent_engine():
    """A listening socket that answers nothing, and the config of a backend that waits for it."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as engine:
        engine.bind(f"{folder}/socket")
        engine.listen()
        engine.settimeout(90)
        options = {"host": f"unix://{folder}/socket"}
        yield engine, {"backends": {"docker": {"options": options, "start_timeout": "1h"}}}


def hanging_plugin(folder, call):
    """Returns a config whose plugin never returns from `call`, and a test of whether it is there."""
    (folder / f"{call}.hang").touch()
    (folder / "calls").touch()
    backend = {"plugin": "faulty", "options": {"control": str(folder), "script": "ok"}}
    config = {
        "plugin_paths": [str(BUILD / "lib/test-plugins")],
        "start_timeout": "1h",
        "backends": {"a": backend},
    }
    return config, lambda: call in (folder / "calls").read_text().split()


def config_with_token(path):
    return {"server": {"clients": {"ann": {"token_file": str(path)}}}}


def test_the_server_serves_while_a_reload_waits_for_a_token(tmp_path):
    os.mkfifo(tmp_path / "token")
    with serving() as served, served.connect() as host:
        served.configure(config_with_token(tmp_path / "token"))
        served.process.send_signal(signal.SIGHUP)
        with stalled_reader_of(tmp_path / "token") as token:
            assert host.run("print(1)").stdout == "1\n"
            assert served.metric("runs_total") == 1
            assert served.logged("reloaded") == []
            token.write(token_of("ann"))
        eventually(lambda: served.logged("reloaded"))
        with served.connect("ann") as ann:
            assert ann.run("print(2)").stdout == "2\n"


@each_stop_signal
def test_the_server_stops_while_a_reload_waits_for_a_token(tmp_path, number):
    os.mkfifo(tmp_path / "token")
    with serving() as served:
        served.configure(config_with_token(tmp_path / "token"))
        served.process.send_signal(signal.SIGHUP)
        with stalled_reader_of(tmp_path / "token"):
            served.process.send_signal(number)
            assert served.process.wait(90) == 0
        assert served.logged("stopping")
        assert not (served.folder / "socket").exists()


@each_stop_signal
def test_the_server_stops_while_its_start_waits_for_a_token(tmp_path, number):
    os.mkfifo(tmp_path / "token")
    (tmp_path / "config").write_text(json.dumps(config_with_token(tmp_path / "token")))
    flags = ["--config", tmp_path / "config", "--listen", "127.0.0.1:0"]
    with (
        started(BUILD / "bin/sandhost", "serve", *flags) as server,
        stalled_reader_of(tmp_path / "token"),
    ):
        server.send_signal(number)
        assert server.wait(90) == 0


def test_the_server_serves_and_stops_while_its_log_is_stalled(full_pipe):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        with started(BUILD / "bin/sandhost", "serve", "--listen", path, stderr=full_pipe) as server:
            eventually(lambda: os.path.exists(path))
            with sandhost.connect(f"unix:{path}") as host:
                assert [host.run("print(1)").stdout for _ in range(3)] == ["1\n"] * 3
            server.terminate()
            assert server.wait(90) == 0
            assert not os.path.exists(path)


@each_stop_signal
def test_the_server_stops_while_garbage_collection_waits_for_an_engine(silent_engine, number):
    engine, config = silent_engine
    config |= {"default_backend": "local", "server": {"gc_interval": "1s"}}
    with serving(config) as served, engine.accept()[0]:
        with served.connect() as host:
            assert host.run("print(1)").stdout == "1\n"
        served.process.send_signal(number)
        assert served.process.wait(90) == 0


def test_the_server_stops_while_a_probe_waits_for_an_engine(silent_engine):
    engine, config = silent_engine
    with serving({**config, "default_backend": "local"}) as served:
        request = generated().pb.ListBackendsRequest(backend="docker")
        probe = served.stub().ListBackends.future(request)
        with engine.accept()[0]:
            assert (served.health(), probe.done()) == (1, False)
            served.process.send_signal(signal.SIGINT)
            assert served.process.wait(90) == 0


# These cases are slow because the host gives a cancelled call up to 90 seconds to clean up.
@pytest.mark.slow
@pytest.mark.parametrize("call", ["create", "collect"])
def test_the_server_stops_while_a_plugin_ignores_its_cancellation(tmp_path, call):
    config, is_hanging = hanging_plugin(tmp_path, call)
    with serving({**config, "server": {"gc_interval": "1s"}}) as served:
        eventually(is_hanging)
        served.process.terminate()
        assert served.process.wait(300) == 0


@pytest.mark.slow
def test_a_run_stops_while_a_plugin_ignores_its_cancellation(tmp_path):
    config, is_hanging = hanging_plugin(tmp_path, "create")
    (tmp_path / "config").write_text(json.dumps(config))
    with started(BUILD / "bin/sandhost", "run", "-c", "1", "--config", tmp_path / "config") as run:
        eventually(is_hanging)
        run.terminate()
        assert run.wait(300) == 128 + signal.SIGTERM


@each_stop_signal
@pytest.mark.parametrize("command", [["run", "-c", "1"], ["shell"]])
def test_a_command_stops_while_it_waits_for_an_engine(tmp_path, silent_engine, command, number):
    engine, config = silent_engine
    (tmp_path / "config").write_text(json.dumps(config))
    flags = ["--config", tmp_path / "config", "--backend", "docker"]
    with started(SANDHOST, *command, *flags) as process, engine.accept()[0]:
        process.send_signal(number)
        assert process.wait(90) == 128 + number


@each_stop_signal
@on_both_hosts
def test_a_run_stops_while_its_output_is_stalled(unread_pipe, number):
    command = ["run", "-l", "bash", "-c", "yes stalled-output", "--timeout", "10m"]
    with started(SANDHOST, *command, stdout=unread_pipe, stderr=unread_pipe) as process:
        eventually(lambda: is_full(unread_pipe))
        process.send_signal(number)
        assert process.wait(90) == 128 + number
    assert not is_running("yes stalled-output")


def test_a_run_stops_while_the_hosts_log_is_stalled(full_pipe):
    with started(SANDHOST, "run", "-v", "-c", "1", stderr=full_pipe) as process:
        # The host's thread starts after the signal handlers are in place.
        eventually(lambda: len(list(Path(f"/proc/{process.pid}/task").iterdir())) > 1)
        process.terminate()
        assert process.wait(90) == 128 + signal.SIGTERM


def test_a_batch_goes_on_while_its_log_is_stalled_and_loses_no_line(tmp_path):
    requests, results = tmp_path / "requests", tmp_path / "results"
    requests.write_text('{"id": "each", "code": "print(1)"}\n' * 3)
    reading, writing = os.pipe()
    fill(writing)
    with (
        results.open("w") as stdout,
        open(reading) as log,
        started(SANDHOST, "batch", "-v", requests, stdout=stdout, stderr=writing) as process,
    ):
        os.close(writing)
        eventually(lambda: results.read_text().count("\n") == 3)
        assert log.read().count("run 'each': ok") == 3
        assert process.wait(90) == 0


@on_both_hosts
def test_a_batch_stops_while_its_output_is_stalled(tmp_path, unread_pipe):
    (tmp_path / "requests").write_text('{"code": "print(\'x\' * 200_000)"}\n' * 4)
    with started(SANDHOST, "batch", tmp_path / "requests", stdout=unread_pipe) as process:
        eventually(lambda: is_full(unread_pipe))
        process.terminate()
        assert process.wait(90) == 128 + signal.SIGTERM

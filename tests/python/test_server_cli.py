"""What only `--server` has: addresses, credentials, failures, and the limits of the wire.

The tests that `on_both_hosts` marks in other files show that the commands behave as they do locally.
"""

import contextlib
import json
import os
import random
import select
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from breaking_proxy import BreakingProxy
from conftest import eventually, is_running
from serving import BUILD, generated, replica_config, serving, token_of
from test_cli import lines
from test_mcp import answer
from test_server_access import on_loopback, pki  # noqa: F401

PROGRAM = BUILD / "bin/sandhost"
COMMANDS = [["run", "-c", "1"], ["batch", "-"], ["shell"], ["mcp"]]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])


def remote(address, *arguments, input="", program=PROGRAM):
    command = [program, *arguments, "--server", address]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)


def batch(address, *requests):
    done = remote(address, "batch", "-", "-j", "8", input=lines(*requests))
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


@contextlib.contextmanager
def started(address, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([PROGRAM, *arguments, "--server", address], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def next_result(process, **request):
    process.stdin.write(lines(request).encode())
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def assert_fails(done, *causes):
    assert (done.returncode, done.stdout) == (125, "")
    assert [cause for cause in causes if cause not in done.stderr] == [], done.stderr


@pytest.fixture
def as_ann(monkeypatch):
    monkeypatch.setenv("SANDHOST_TOKEN", token_of("ann"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server that takes the smallest messages that a config allows."""
    store = str(tmp_path_factory.mktemp("store") / "sessions")
    with serving({"server": {"max_message": "1MiB"}, "sessions": {"store": store}}) as running:
        yield running


@pytest.fixture
def closed_port():
    """The address of a port that is held, so that nothing else can listen there."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@each_command
@pytest.mark.parametrize(
    "flag", [["--config", "c"], ["--policy", "p"], ["--set", "a=b"], ["--options", "{}"], ["-v"]]
)
def test_a_flag_of_a_local_host_is_an_error(served, command, flag):
    name = flag[0].replace("-v", "--verbose")
    assert_fails(remote(served.address, *command, *flag), name, "--server", "server's own config")


@pytest.mark.parametrize("flag", [["--token-file", "t"], ["--ca", "c"], ["--tls"], ["--no-tls"]])
def test_a_flag_of_a_connection_needs_a_server(flag):
    done = subprocess.run([PROGRAM, "run", "-c", "1", *flag], capture_output=True, text=True)
    assert_fails(done, "requires --server")


@pytest.mark.parametrize(
    "address", ["", "7070", ":7070", "http://localhost:7070", "localhost:70700"]
)
def test_a_bad_address_is_an_error(address):
    assert_fails(remote(address, "run", "-c", "print(1)"), "HOST:PORT")


def test_each_form_of_a_sockets_address(served, tmp_path, monkeypatch):
    path = served.folder / "socket"
    (tmp_path / "a b%20?#").symlink_to(path)
    monkeypatch.chdir(tmp_path)
    for address in (path, f"unix:{path}", f"unix://{path}", "unix:a b%20?#"):
        assert remote(address, "run", "-c", "print(1)").stdout == "1\n"


@each_command
def test_a_server_that_is_down_is_an_error(command, closed_port, tmp_path):
    assert_fails(remote(closed_port, *command), f"cannot reach {closed_port}", "refused")
    assert_fails(remote(tmp_path / "s", *command), f"cannot reach unix:{tmp_path}/s")


def test_a_signal_stops_the_wait_for_a_silent_server():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        started(f"127.0.0.1:{silent.getsockname()[1]}", "run", "-c", "1") as process,
        silent.accept()[0],
    ):
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM


def test_only_the_flag_loads_grpc_and_it_says_when_that_is_missing(served, tmp_path):
    def is_grpc_loaded(*flags):
        command = [PROGRAM, "run", "-c", "print(flush=True); open(0).read()", *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            with open(f"/proc/{process.pid}/maps") as maps:
                return "libgrpc" in maps.read()

    assert (is_grpc_loaded(), is_grpc_loaded("--server", served.address)) == (False, True)
    for name in ("bin/sandhost", "lib/libsandhost.so.1"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(BUILD / name, tmp_path / name)
    done = remote(served.address, "run", "-c", "1", program=tmp_path / "bin/sandhost")
    assert_fails(done, "libsandhost-client.so", "SANDHOST_SERVER=ON")


def test_tokens(monkeypatch):
    with serving(on_loopback(ann={}, bob={})) as served:
        run = ["run", "-c", "print(1)"]
        assert_fails(remote(served.address, *run), "$SANDHOST_TOKEN")
        for token, cause in ((token_of("eve"), "no client's"), ("secret\nx: y", "ASCII")):
            monkeypatch.setenv("SANDHOST_TOKEN", token)
            for command in COMMANDS:
                done = remote(served.address, *command)
                assert_fails(done, cause)
                assert token.split()[0] not in done.stderr
        assert served.metric("runs_total") == 0
        assert remote(served.address, *run, "--token-file", served.folder / "bob").stdout == "1\n"
        monkeypatch.setenv("SANDHOST_TOKEN", token_of("ann") + "\n")
        assert remote(served.address, *run).stdout == "1\n"
        assert_fails(remote(served.address, *run, "--token-file", os.devnull), "is empty")
        eventually(lambda: [each["client"] for each in served.logged("finished")] == ["bob", "ann"])


def test_tls(pki, monkeypatch):  # noqa: F811
    config = on_loopback(ann={})
    config["server"]["clients"]["bob"] = {"subject": "spiffe://test/bob"}
    files = {"certificate": "server.pem", "key": "server.key", "client_ca": "ca.pem"}
    config["server"]["tls"] = {key: str(pki / name) for key, name in files.items()}
    monkeypatch.chdir(pki)
    with serving(config) as served:
        # Debian's c-ares leaks ten bytes when gRPC looks up `localhost`.
        monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")

        def run(flags, host="localhost"):
            address = served.address.replace("127.0.0.1", host)
            return remote(address, "run", "-c", "print(1)", *flags.split())

        assert run("--ca ca.pem --certificate bob.pem --key bob.key").stdout == "1\n"
        assert_fails(run("--ca ca.pem --certificate forged.pem --key forged.key"), "TLS")
        assert_fails(run("--ca ca.pem --certificate bob.pem"), "requires --key")
        monkeypatch.setenv("SANDHOST_TOKEN", token_of("ann"))
        assert run("--ca ca.pem").stdout == "1\n"
        assert run("--ca ca.pem --server-name localhost", "127.0.0.1").stdout == "1\n"
        assert_fails(run("--ca ca.pem", "127.0.0.1"), "not in peer certificate")
        assert_fails(run("--ca rogue.pem"), "certificate verify failed")
        assert_fails(run("--tls"), "certificate verify failed")
        assert_fails(run("--ca ca.key"), "certificate authority is not usable PEM")
        assert_fails(run("--certificate bob.pem --key ann.key"), "client key is not usable")
        assert_fails(run(""), "check the address and TLS")
        assert_fails(run("--no-tls --ca ca.pem"), "no use")
        assert_fails(run("--server-name localhost"), "no use")


def test_tls_is_the_default_for_an_address_that_is_not_loopback(as_ann):
    with serving(on_loopback(ann={})) as served:
        # This spelling reaches the same port, but neither client counts it as loopback.
        address = served.address.replace("127.0.0.1", "[::ffff:127.0.0.1]")
        assert_fails(remote(address, "run", "-c", "print(1)"), "TLS")
        assert remote(address, "run", "-c", "print(1)", "--no-tls").stdout == "1\n"


def test_the_backend_flag_is_checked_and_used():
    config = {"default_backend": "local", "backends": {"other": {"plugin": "local", "pool": 0}}}
    with serving(config) as served:
        assert_fails(remote(served.address, "batch", "-", "--backend", "x"), "'x'", "local, other")
        text = lines({"code": ""}, {"code": "", "session": "s"}, {"code": "", "backend": "local"})
        printed = remote(served.address, "batch", "-", "--backend", "other", input=text).stdout
        backends = [json.loads(line)["backend"] for line in printed.splitlines()]
        assert backends == ["other", "other", "local"]


def test_json_has_what_it_has_locally(served):
    code = "import os, matplotlib.pyplot as p; p.plot([1]); os.write(1, b'a\\xff'); open('é', 'w'); 1/0"
    run = ["run", "--json", "-c", code, "--memory", "500MiB", "--timeout", "1.5min"]
    here = json.loads(subprocess.run([PROGRAM, *run], input=b"", capture_output=True).stdout)
    there = json.loads(remote(served.address, *run).stdout)
    assert there.keys() == here.keys()
    for key in ("id", "duration_ms", "usage", "timing"):
        assert all((here.pop(key), there.pop(key)))
    assert there == here
    assert (len(there["displays"]), len(there["files"]), there["exit_code"]) == (1, 1, 1)


def test_text_that_is_not_utf8_is_refused_and_not_changed(served):
    assert_fails(remote(served.address, "run", "-c", b"print('\xe9')"), "'code' is not UTF-8")
    assert_fails(remote(served.address, "shell", "-e", b"A=\xe9"), "'env' is not UTF-8")


def test_files_and_input_that_are_larger_than_a_message(served, tmp_path):
    content = random.Random(12).randbytes(40 << 20)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/large").write_bytes(content)
    (tmp_path / "in/copy").write_text("#!/bin/sh\ncat in/large - >made")
    (tmp_path / "in/copy").chmod(0o755)
    flags = ["--input", tmp_path / "in", "--output-dir", tmp_path / "out", "-l", "bash"]
    done = remote(served.address, "run", "-c", "in/copy; exit 3", *flags, input="end")
    assert done.returncode == 3
    assert os.listdir(tmp_path / "out") == ["made"]
    assert (tmp_path / "out/made").read_bytes() == content + b"end"
    done = remote(served.address, "shell", "--input", tmp_path / "in/large", input="wc -c <large")
    assert done.stdout == f"{len(content)}\n"

    def counting(letter, **more):
        files = [{"path": "f", "text": letter * (2 << 20)}]
        code = "sleep 0.2; head -c 1 f; wc -c"
        return {"code": code, "language": "bash", "files": files, "stdin": "x" * 3_000_000, **more}

    *results, refused = batch(
        served.address,
        counting("a"),
        counting("b", session="s"),
        counting("c", session="s"),
        {"code": "#" * (2 << 20)},
    )
    assert [each["stdout"] for each in results] == [f"{letter}3000000\n" for letter in "abc"]
    assert [each.get("session") for each in results] == [None, "s", "s"]
    assert refused["status"] == "rejected"
    assert "server.max_message" in refused["error"]["message"]
    assert served.metric("sessions") == 0


def test_a_batchs_ids_are_not_remembered_and_reach_the_log(served):
    request = {"id": "mine", "code": "import os; print(os.urandom(8).hex())"}
    results = batch(served.address, request, request) + batch(served.address, request)
    assert [each["id"] for each in results] == ["mine"] * 3
    assert len({each["stdout"] for each in results}) == 3
    eventually(lambda: [each["id"] for each in served.logged("finished")].count("mine") == 3)


def test_a_batchs_sessions_are_its_own_unless_they_are_durable(served):
    with served.connect() as host, host.session("s") as other:
        other.run("n = 'of another program'")
        with host.session("kept", durable=True) as kept:
            kept.run("n = 0")
        for count in (1, 2):
            own, durable, _, closed, replaced = batch(
                served.address,
                {"code": "print('n' in dir()); n = 1", "session": "s"},
                {"code": "n += 1; print(n)", "session": "kept"},
                {"code": "", "session": "s", "closes_session": True},
                {"code": "", "session": "s"},
                {"code": "print('n' in dir())", "session": "s", "replaces_ended_session": True},
            )
            assert (own["stdout"], own["session"]) == ("False\n", "s")
            assert (durable["stdout"], durable["durable"]) == (f"{count}\n", True)
            assert "the session 's' was closed" in closed["error"]["message"]
            assert (replaced["stdout"], replaced["state_lost"]) == ("False\n", True)
            assert {each.name: each.asleep for each in host.sessions()} == {
                "s": False,
                "kept": True,
            }
        host.session("kept", durable=True).delete()


def test_ctrl_c_does_not_wait_behind_input_that_is_not_read(served):
    code = "echo up; sleep 621"
    with started(served.address, "run", "-l", "bash", "-c", code, "--timeout", "10m") as process:
        assert process.stdout.readline() == b"up\n"
        os.set_blocking(process.stdin.fileno(), False)
        while select.select([], [process.stdin], [], 0.5)[1]:
            os.write(process.stdin.fileno(), bytes(65536))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not is_running("sleep 621")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize(
    ("command", "input"),
    [
        (["run", "-l", "bash", "-c", "sleep 622"], ""),
        (["shell"], "sleep 622\n"),
        (["batch", "-"], lines({"code": "sleep 622", "language": "bash"})),
    ],
    ids=["run", "shell", "batch"],
)
def test_a_server_that_goes_away_is_an_error(command, input, number):
    with serving() as served, started(served.address, *command) as process:
        process.stdin.write(input.encode())
        process.stdin.close()
        eventually(lambda: is_running("sleep 622"))
        served.process.send_signal(number)
        assert process.wait(90) == 125
        assert b"the server " in process.stderr.read()
        served.process.wait(90)
    eventually(lambda: not is_running("sleep 622"))


@pytest.mark.parametrize("is_replica", [False, True])
def test_a_batch_fails_if_a_restart_of_the_server_took_its_session(as_ann, is_replica):
    config = replica_config()
    if not is_replica:
        del config["server"]["advertise"]
    with contextlib.ExitStack() as stack:
        with serving(config) as served:
            process = stack.enter_context(started(served.address, "batch", "-"))
            assert next_result(process, code="n = 1", session="s")["status"] == "ok"
        with serving(config):
            result = next_result(process, code="n", session="s")
            assert (result["status"], result["error"]["name"]) == ("rejected", "SessionLost")
            assert next_result(process, code="1", session="t")["status"] == "ok"
            process.stdin.close()
            assert process.wait(60) == 125


def test_code_is_not_sent_again_after_a_broken_connection(as_ann):
    with serving(on_loopback(ann={})) as served, contextlib.ExitStack() as stack:
        port = int(served.address.rpartition(":")[2])
        proxies = [stack.enter_context(BreakingProxy(port)) for _ in range(2)]
        first, second = (f"127.0.0.1:{each.port}" for each in proxies)
        run = ["run", "-l", "bash", "-c", "sleep 623", "--json", "--server", second]
        process = stack.enter_context(started(first, *run))
        eventually(lambda: is_running("sleep 623"))
        next(each for each in proxies if each.clients).is_down = True
        result = json.loads(process.stdout.read())
        assert (process.wait(60), result["status"]) == (125, "lost")
        assert "was not sent again" in result["error"]["message"]
        eventually(lambda: not is_running("sleep 623") and served.metric("runs_total") == 1)


@contextlib.contextmanager
def answering(**handlers):
    """Yields the address of a fake server, which gives answers that a real one never does."""
    server = grpc.server(ThreadPoolExecutor(2))
    service = grpc.method_handlers_generic_handler("sandhost.v1.Sandhost", handlers)
    server.add_generic_rpc_handlers([service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def test_a_bad_answer_is_an_error_and_writes_nothing_outside_the_output_folder(tmp_path):
    pb = generated().pb

    def run_with(**result):
        described = pb.DescribeServerResponse(max_message=1 << 20).SerializeToString()
        event = pb.Event(result=result).SerializeToString()
        with answering(
            DescribeServer=grpc.unary_unary_rpc_method_handler(lambda *_: described),
            Operate=grpc.stream_stream_rpc_method_handler(lambda *_: iter([event])),
        ) as address:
            return remote(address, "run", "-c", "1", "--output-dir", tmp_path / "out")

    files = [{"path": path} for path in ("../beside", str(tmp_path / "absolute"), "fine")]
    assert_fails(run_with(status=pb.STATUS_OK, files=files), "leads outside")
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["fine", "out"]
    assert_fails(run_with(status=99), "'status' has an unknown value")
    with answering() as address:
        assert_fails(remote(address, "run", "-c", "1"), "is not a sandhost server")


def test_replicas(as_ann, closed_port):
    with serving(replica_config()) as one, serving(replica_config()) as two:
        others = ["--server", one.address, "--server", two.address]
        with started(closed_port, "batch", "-", *others) as process:
            next_result(process, code="n = 42", session="s")
            result = next_result(process, code="print(n)", session="s")
            assert (result["stdout"], result["session"]) == ("42\n", "s")
            home = one if one.metric("sessions") else two
            home.process.kill()
            home.process.wait()
            # A request that is sent before the client has seen the connection close is `lost`.
            eventually(lambda: next_result(process, code="print(1)")["stdout"] == "1\n")
            assert next_result(process, code="n", session="s")["error"]["name"] == "SessionLost"


def test_mcps_session_outlives_a_restart_of_the_server_and_is_then_deleted(as_ann, tmp_path):
    config = {**replica_config(), "sessions": {"store": str(tmp_path / "store")}}
    with contextlib.ExitStack() as stack:
        with serving(config) as served:
            process = stack.enter_context(started(served.address, "mcp"))
            answer(process, "run_code", code="n = 42")
        with serving(config):
            assert answer(process, "run_code", code="n") == "42"
        assert "cannot reach" in answer(process, "run_code", code="n")
        with serving(config) as served, served.connect("ann") as host:
            assert answer(process, "run_code", code="n") == "42"
            assert [each.name[:4] for each in host.sessions()] == ["mcp-"]
            process.stdin.close()
            assert process.wait(60) == 0
            assert host.sessions() == []


def test_mcp_follows_the_servers_choice_to_end_idle_sessions():
    with (
        serving({"sessions": {"when_idle": "end"}}) as served,
        served.connect() as host,
        started(served.address, "mcp") as process,
    ):
        answer(process, "list_files")
        assert [each.durable for each in host.sessions()] == [False]
        process.terminate()
        process.wait(60)
        assert host.sessions() == []

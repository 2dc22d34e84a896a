"""Builds examples/agent_server.cpp against the installed package, and calls it with httpx."""

import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from conftest import ROOT, eventually, is_running
from rigs import output

TOKENS = {name: f"token-of-{name}-0123456789" for name in ("acme", "zed", "ops")}
COUNT = "n = globals().get('n', 0) + 1; print(n)"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", ROOT / "build", "--prefix", folder / "prefix")
    (installed,) = folder.glob("prefix/share/doc/sandhost/examples")
    source, out = shutil.copytree(installed, folder / "source"), folder / "out"
    flags = [f"-DCMAKE_PREFIX_PATH={folder}/prefix", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    output("cmake", "-GNinja", "-S", source, "-B", out, *flags)
    output("cmake", "--build", out, "--target", "agent-server")
    return out / "agent-server"


class AgentServer:
    def __init__(self, program, folder):
        self.clients, self.config, self.log = (folder / n for n in ("clients", "c.yaml", "log"))
        self.write_clients(acme={}, zed={}, ops={"admin": True})
        self.config.write_text("timeout: 5m")
        with self.log.open("w") as log:
            command = [program, "127.0.0.1", "0", self.clients, self.config]
            self.process = subprocess.Popen(command, stderr=log, cwd=folder)
        eventually(lambda: "listening on" in self.log.read_text() or self.process.poll())
        self.port = int(self.log.read_text().partition("listening on port ")[2].split()[0])
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", timeout=90, trust_env=False
        )

    def write_clients(self, **clients):
        lines = [f"{TOKENS[n]} {json.dumps({'name': n, **keys})}\n" for n, keys in clients.items()]
        self.clients.write_text("".join(lines))

    def reload(self, expected="reloaded"):
        before = self.log.read_text().count(expected)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log.read_text().count(expected) > before)

    def request(self, method, path, client="acme", **options):
        return self.http.request(method, path, headers=bearer(client), **options)

    def post(self, code, user="ann", client="acme", **keys):
        return self.request("POST", f"/users/{user}/run", client, json={"code": code, **keys})

    def stream(self, code, user="ann", client="acme"):
        where = f"/users/{user}/run"
        return self.http.stream("POST", where, headers=bearer(client), json={"code": code})

    def run(self, code, **options):
        answer = self.post(code, **options)
        assert answer.status_code == 200, answer.text
        return collect(answer.iter_lines())

    def load(self):
        return self.request("GET", "/load", "ops").json()


def bearer(client):
    return {"Authorization": f"Bearer {TOKENS[client]}"}


def collect(lines):
    """Returns the result at the end of an answer, with the output that came before it."""
    *chunks, last = map(json.loads, lines)
    streams = {s: "".join(chunk.get(s, "") for chunk in chunks) for s in ("stdout", "stderr")}
    return {**last["result"], **streams}


def refusal(answer):
    return answer.status_code, answer.json()["error"]["name"]


def until_signalled(marker):
    """Returns code that prints a line, waits for its `sleep` to be killed, and prints another."""
    return f"import subprocess; print('first', flush=True); subprocess.run({marker.split()}); print('second')"


def namespace(process):
    return os.readlink(f"/proc/{process.pid}/ns/pid")


def process_of(server, command):
    eventually(lambda: is_running(command))
    children = psutil.Process(server.process.pid).children(recursive=True)
    return next(each for each in children if each.cmdline() == command.split())


@pytest.fixture
def server(program, tmp_path):
    started = AgentServer(program, tmp_path)
    yield started
    started.http.close()
    started.process.terminate()
    try:
        assert started.process.wait(90) == 0, started.log.read_text()
    finally:
        started.process.kill()


@pytest.fixture
def marker():
    """Returns a command line that no other test runs."""
    return f"sleep 600.{os.getpid()}"


def test_each_user_of_each_client_has_one_session(server):
    with ThreadPoolExecutor(6) as threads:
        counts = threads.map(lambda _: server.run(COUNT)["stdout"], range(6))
        assert sorted(map(int, counts)) == [1, 2, 3, 4, 5, 6]
    assert server.run(COUNT, user="bob%20b")["session"] == "bob b"
    assert server.run(COUNT, client="zed")["stdout"] == "1\n"
    assert server.load()["sessions"] == 3


@pytest.mark.slow
def test_a_session_that_has_ended_is_replaced_and_says_so(server):
    assert "state_lost" not in server.run(COUNT)
    assert server.request("DELETE", "/users/ann").status_code == 200
    server.config.write_text("sessions: {max_lifetime: 3s}")
    server.reload()
    replaced = server.run(COUNT)
    assert replaced["state_lost"] and "SessionClosed" in replaced["warnings"][0]
    server.config.write_text("{}")
    server.reload()
    eventually(lambda: server.load()["sessions"] == 0)
    replaced = server.run(COUNT)
    assert (replaced["stdout"], "SessionExpired" in replaced["warnings"][0]) == ("1\n", True)
    assert "state_lost" not in server.run(COUNT)


def test_a_session_whose_sandbox_dies_is_replaced(server, marker):
    with server.stream(until_signalled(marker)) as answer:
        sleeper = process_of(server, marker)
        own = psutil.Process(server.process.pid).children(recursive=True)
        # The first process in the sandbox's PID namespace takes the rest with it.
        inside = [
            each
            for each in sleeper.parents()
            if each in own and namespace(each) == namespace(sleeper)
        ]
        inside[-1].kill()
        assert collect(answer.iter_lines())["status"] == "lost"
    replaced = server.run(COUNT)
    assert (replaced["stdout"], "SessionLost" in replaced["warnings"][0]) == ("1\n", True)


def test_text_and_files_arrive_whole(server):
    text = "aé€😀" * 20000
    code = (
        "import os, shutil\nfor b in 'é😀'.encode(): os.write(2, bytes([b])); os.system('true')\n"
    )
    code += "print(open('in').read(), end=''); os.mkdir('d'); shutil.copy('in', 'd/a b'); open('empty', 'w').close()"
    result = server.run(code, files=[{"path": "in", "text": text}])
    assert (result["stdout"], result["stderr"]) == (text, "é😀")
    assert {"d/a b", "empty"} <= {file["path"] for file in result["files"]}
    assert server.request("GET", "/users/ann/files/d/a%20b").content == text.encode()
    assert server.request("GET", "/users/ann/files/empty").content == b""
    assert refusal(server.request("GET", "/users/ann/files/none")) == (404, "NotFound")
    assert refusal(server.request("GET", "/users/ann/files/in", "zed")) == (404, "UnknownSession")
    assert server.run("1/0")["error"]["name"] == "ZeroDivisionError"


def test_a_reader_that_stalls_pauses_the_code_and_nobody_else(server):
    code = "import itertools, os\nfor n in itertools.count():\n  open('t', 'w').write(str(n)); os.rename('t', 'n'); print('x' * 2**18)"

    def progress():
        assert server.run("print(1)", user="bob")["stdout"] == "1\n"
        return int(server.request("GET", "/users/ann/files/n").text)

    with server.stream(code) as answer:
        pieces = answer.iter_raw()
        next(pieces)
        eventually(lambda: len({progress() for _ in range(10)}) == 1)
        stalled = progress()
        assert stalled * 2**18 < 32 << 20
        received = 0
        while received < (stalled + 8) * 2**18:
            received += len(next(pieces))
        assert progress() > stalled


def test_a_client_that_goes_cancels_its_silent_code_and_keeps_its_session(server, marker):
    server.run(COUNT)
    body = json.dumps({"code": f"import subprocess; subprocess.run({marker.split()})"})
    with socket.create_connection(("127.0.0.1", server.port)) as peer:
        head = f"POST /users/ann/run HTTP/1.1\r\nAuthorization: Bearer {TOKENS['acme']}\r\n"
        peer.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: is_running(marker))
    eventually(lambda: not is_running(marker))
    assert server.run(COUNT)["stdout"] == "2\n"


def test_quotas_hold_for_one_client_and_a_reload_changes_them(server, marker):
    server.write_clients(acme={"max_sessions": 2, "concurrency": 1}, zed={}, ops={"admin": True})
    server.reload()
    with ThreadPoolExecutor(1) as thread:
        with server.stream(until_signalled(marker)):
            waiting = thread.submit(server.run, "print(1)", user="bob")
            eventually(lambda: server.load()["queued"] == 1)
            assert refusal(server.post("", user="cat")) == (429, "TooManySessions")
            assert server.run("print(2)", client="zed")["stdout"] == "2\n"
        assert waiting.result()["stdout"] == "1\n"
    server.write_clients(acme={"max_sessions": 3})
    server.reload()
    assert server.run("", user="cat")["status"] == "ok"


def test_a_reload_is_whole_or_not_at_all(server, marker):
    show = "import os; print(os.getenv('N'))"
    server.run(COUNT)
    server.write_clients(acme={})
    server.config.write_text("timout: 1")
    server.reload("did you mean 'timeout'")
    server.config.write_text("{timeout: 5m, env: {N: new}}")
    server.write_clients(acme={"max_session": 1})
    server.reload("clients:1: ")
    assert server.run(show, client="zed")["stdout"] == "None\n"

    server.write_clients(acme={})
    with server.stream(until_signalled(marker), client="zed") as removed:
        server.reload()
        assert collect(removed.iter_lines())["status"] == "cancelled"
    assert refusal(server.post("", client="zed")) == (401, "Unauthenticated")
    assert server.run(show, user="bob")["stdout"] == "new\n"
    assert server.run(COUNT)["stdout"] == "2\n"


def test_a_reload_that_blocks_delays_no_request(server):
    text = server.clients.read_text()
    server.clients.unlink()
    os.mkfifo(server.clients)
    server.process.send_signal(signal.SIGHUP)
    with server.clients.open("w") as pipe:
        assert server.run("print(1)")["stdout"] == "1\n"
        pipe.write(text)
    eventually(lambda: "reloaded" in server.log.read_text())


def test_bad_requests_get_a_status_and_a_cause(server):
    assert refusal(server.http.get("/load")) == (401, "Unauthenticated")
    assert refusal(server.request("GET", "/load")) == (403, "Forbidden")
    assert refusal(server.request("GET", "/")) == (404, "NotFound")
    assert refusal(server.request("POST", "/users/ann/run", content="{")) == (400, "BadRequest")
    assert refusal(server.post("", user="")) == (400, "BadRequest")
    assert refusal(server.post("", backend="docker")) == (403, "Forbidden")
    assert refusal(server.post("#" * 2**23)) == (413, "TooLarge")
    assert "did you mean 'timeout'" in server.post("", timout=1).json()["error"]["message"]
    assert server.load()["sessions"] == 0


def test_a_stop_lets_requests_finish_and_then_cancels_the_rest(server, marker):
    short = marker + "1"
    with (
        socket.create_connection(("127.0.0.1", server.port)) as idle,
        server.stream(until_signalled(short)) as finishing,
        server.stream(until_signalled(marker), user="bob") as endless,
    ):
        sleeper = process_of(server, short)
        process_of(server, marker)
        server.process.terminate()
        assert idle.recv(1) == b""
        with pytest.raises(httpx.ConnectError):
            server.post("")
        sleeper.kill()
        assert collect(finishing.iter_lines())["stdout"] == "first\nsecond\n"
        server.process.terminate()
        assert collect(endless.iter_lines())["status"] == "cancelled"
    assert server.process.wait(90) == 0
    assert not is_running(marker)


def test_a_bad_start_is_explained(program, tmp_path):
    (tmp_path / "clients").write_text('\nshort {"name": "a"}\n')
    for name, cause in (
        ("clients", "clients:2: a line must begin"),
        ("none", "No such file"),
        (".", "Is a directory"),
    ):
        command = [program, "127.0.0.1", "0", tmp_path / name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
        assert (done.returncode, cause in done.stderr) == (1, True)

"""A stand-in for a hosted sandbox service, with the API of plugin-api/example/hosted.cpp.

Its sandboxes are real, and are made by bwrap. A command has no input, its process group is killed
when it ends, and its output comes back only then, as text that is cut at a size.

As a program, it takes a port and a command, and serves while that command runs.
"""

import contextlib
import dataclasses
import json
import os
import pickle
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs, urlsplit

ROOT = Path(__file__).resolve().parents[2]
PLUGIN = ROOT / "build/lib/test-plugins/libsandhost_hosted.so"
AGENT = Path(__file__).with_name("hosted_agent.py").read_text()
NOBODY = 65534
AS_USER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
AS_USER = AS_USER if os.geteuid() == 0 else []
BWRAP = """bwrap --unshare-all --new-session --die-with-parent
    --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/hosts /etc/hosts
    --ro-bind-try /etc/matplotlibrc /etc/matplotlibrc --proc /proc --dev /dev"""
# A request is refused, loses its reply, runs twice, runs again later, or has its output cut.
FAULTS = ("refused", "unanswered", "twice", "late", "cut")


@dataclasses.dataclass
class Behaviour:
    seed: int = 0
    # The chance of each of FAULTS, and the mean delay before and after each request, in seconds.
    fault_rate: float = 0
    delay: float = 0
    max_command: int = 16384
    max_output: int = 300_000
    keeps_tail: bool = False
    one_at_a_time: bool = False
    kills_background: bool = False
    keeps_sandboxes: bool = False


class Sandbox:
    def __init__(self, folder, idle_seconds):
        self.folder, self.idle_seconds = folder, idle_seconds
        self.used, self.requests, self.turn = time.monotonic(), set(), threading.Lock()
        binds = []
        for name in ("tmp", "var/tmp"):
            (folder / name).mkdir(parents=True)
            if AS_USER:
                os.chown(folder / name, NOBODY, NOBODY)
            binds += ["--bind", folder / name, f"/{name}"]
        self.control, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        agent = ["--remount-ro", "/", "--chdir", "/", "python3", "-ISc", AGENT]
        with far:
            self.process = subprocess.Popen(
                [*AS_USER, *BWRAP.split(), *binds, *agent], stdin=far, env={"PATH": os.defpath}
            )

    def ask(self, *request):
        """Returns the agent's answer, or raises OSError."""
        near, far = socket.socketpair()
        self.requests.add(near)
        try:
            with far:
                socket.send_fds(self.control, [b"."], [far.fileno()])
            near.sendall(pickle.dumps(request))
            with near.makefile("rb") as stream:
                answer = stream.read()
        finally:
            self.used = time.monotonic()
            self.requests.discard(near)
            near.close()
        if not answer:
            raise OSError("it failed in the sandbox")
        return answer[1:]

    def is_over(self):
        is_idle = not self.requests and time.monotonic() > self.used + self.idle_seconds
        return is_idle or self.process.poll() is not None

    def remove(self):
        self.control.close()
        self.process.wait()
        subprocess.run(["chmod", "-Rf", "u+rwx", self.folder], check=False)
        subprocess.run(["rm", "-rf", self.folder], check=False)


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, reply = self.server.route(self.command, urlsplit(self.path), body)
        if status:
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class Service(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, folder, port, behaviour):
        super().__init__(("127.0.0.1", port), Handler)
        self.folder, self.behaviour = folder, behaviour
        self.random = random.Random(behaviour.seed)
        self.sandboxes = {}
        # bwrap dies with the thread that has started it, so that must not be a request's.
        self.maker = ThreadPoolExecutor(1)
        # Requests are counted by method and faults by name. Sandboxes that are kept have a history.
        self.counts, self.history = Counter(), []
        self.is_down = False

    def backend(self, **options):
        """Returns a config's entry for a backend on this service."""
        quirks = {
            name: getattr(self.behaviour, name) for name in ("one_at_a_time", "kills_background")
        }
        url = f"http://127.0.0.1:{self.server_address[1]}"
        return {"plugin": str(PLUGIN), "options": {"url": url, **quirks, **options}}

    def remove(self, name):
        if sandbox := self.sandboxes.pop(name, None):
            sandbox.remove()

    def service_actions(self):
        for name, sandbox in list(self.sandboxes.items()):
            if sandbox.is_over():
                self.remove(name)

    def pause(self):
        if self.behaviour.delay:
            time.sleep(self.random.expovariate(1 / self.behaviour.delay))

    def choose_fault(self):
        rate = self.behaviour.fault_rate
        (fault,) = self.random.choices([*FAULTS, None], [*[rate] * len(FAULTS), 1 - 5 * rate])
        self.counts[fault] += 1
        return fault

    def route(self, method, url, body):
        """Returns the status and the reply. With no status, the connection is dropped."""
        self.pause()
        if self.is_down:
            self.counts["down"] += 1
            return 503, "down for maintenance"
        if url.path == "/sandboxes":
            asked = json.loads(body)
            making = self.maker.submit(Sandbox, self.folder / asked["name"], asked["idle_seconds"])
            self.sandboxes[asked["name"]] = making.result()
            return 201, {"id": asked["name"]}
        name = url.path.split("/")[2]
        if not (sandbox := self.sandboxes.get(name)):
            return 404, "no such sandbox"
        self.counts[method] += 1
        fault = self.choose_fault()
        if fault == "refused":
            return 503, "try again"
        if method == "DELETE":
            if not self.behaviour.keeps_sandboxes:
                self.remove(name)
            return 200, {}
        if method == "PUT":
            return self.perform(sandbox, fault, "write", parse_qs(url.query)["path"][0], body)
        asked = json.loads(body)
        if len(asked["command"]) > self.behaviour.max_command:
            return 413, "the command is too long"
        limits = asked["timeout_ms"] / 1000, self.behaviour.kills_background
        return self.perform(sandbox, fault, "run", asked["command"], *limits)

    def perform(self, sandbox, fault, *request):
        def once():
            with sandbox.turn if self.behaviour.one_at_a_time else contextlib.nullcontext():
                return sandbox.ask(*request)

        def again():
            with contextlib.suppress(OSError):
                once()

        if self.behaviour.keeps_sandboxes:
            self.history.append(request)
        try:
            output = once()
            if fault == "twice":
                output = once()
        except OSError as error:
            return 500, str(error)
        if fault == "late":
            timer = threading.Timer(self.random.uniform(0.05, 0.5), again)
            timer.daemon = True
            timer.start()
        self.pause()
        text = output.decode(errors="replace").replace("\n", "\r\n")
        size = self.random.randint(0, len(text)) if fault == "cut" else self.behaviour.max_output
        if len(text) > size:
            text = "..." + text[-size:] if self.behaviour.keeps_tail else text[:size] + "..."
        return None if fault == "unanswered" else 200, {"output": text}


@contextlib.contextmanager
def hosted_service(port=0, **behaviour):
    folder = Path(tempfile.mkdtemp(prefix="sandhost-hosted-", dir="/var/tmp"))
    folder.chmod(0o755)
    service = Service(folder, port, Behaviour(**behaviour))
    threading.Thread(target=service.serve_forever, args=[0.1]).start()
    try:
        yield service
    finally:
        service.shutdown()
        for name in list(service.sandboxes):
            service.remove(name)
        service.server_close()
        service.maker.shutdown()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    with hosted_service(int(sys.argv[1]), fault_rate=0.02):
        sys.exit(subprocess.call(sys.argv[2:]))

"""Plays the guest's part towards a driver, for the tests that need a saved state's own bytes."""

import contextlib
import functools
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import ROOT

sys.path.append(str(ROOT / "guest/drivers"))
EMBED = runpy.run_module("embed") | runpy.run_module("embed_scripts")
LAUNCHERS = re.findall(
    r'R"\((.*?)\)"(?=[,}])|"(new Function.*?)"}',
    (ROOT / "guest/src/processes/drivers.cpp").read_text(),
    re.S,
)
BASH, NODE, PYTHON = ("".join(each) for each in LAUNCHERS)


@functools.cache
def source_of(language):
    if language == "python":
        fetched = ROOT.glob("build/cloudpickle-*/cloudpickle/cloudpickle.py")
        given = os.environ.get("SANDHOST_CLOUDPICKLE")
        return EMBED["python_driver"](Path(given) if given else max(fetched))
    if language == "bash":
        return EMBED["bash_driver"]().partition(b"\0")[2]
    return EMBED["node_driver"]()


class Driver:
    """One interpreter under its driver, outside any sandbox."""

    def __init__(self, language, workspace, program=None, env=None):
        self.language, self.workspace = language, str(workspace)
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": "/", **(env or {})}
        command = {
            "python": [program or "python3", "-c", PYTHON],
            "bash": ["bash", "-c", BASH, "bash"],
            "javascript": ["node", "-e", NODE],
        }[language]
        self.socket, far = socket.socketpair()
        self.socket.settimeout(100)
        self.output, output = socket.socketpair()
        self.output.setblocking(False)
        with far, output, tempfile.TemporaryFile() as source:
            source.write(source_of(language))
            source.seek(0)
            moves = 'exec "$@" 3<&1 4<&0 0</dev/null 1>&2'
            self.process = subprocess.Popen(
                ["bash", "-c", moves, "-", *command],
                cwd=workspace,
                env=self.env,
                stdin=source,
                stdout=far,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.socket.close()
        self.output.close()

    def send(self, kind, body):
        body = body if isinstance(body, bytes) else body.encode()
        self.socket.sendall(b"%s %d\n%s" % (kind.encode(), len(body), body))

    def receive_until(self, *last, source=None):
        """Returns the messages up to one of the kinds in `last`, as pairs of a kind and a body."""
        messages = []
        with (source or self.socket).makefile("rb") as file:
            while not messages or messages[-1][0] not in last:
                kind, length = file.readline().split()
                messages.append((kind.decode(), file.read(int(length))))
        return messages

    def start(self, code, env=()):
        """Sends a cell. `env` holds NAME=VALUE for each of the cell's own variables."""
        limit = ["0"] if self.language == "python" else []
        self.send("cell", "\0".join([*limit, "", str(len(env)), *env, code]))

    def run(self, code):
        """Runs a cell, which must succeed, and returns its output."""
        self.start(code)
        messages = self.receive_until("done")
        output = ""
        with contextlib.suppress(BlockingIOError):
            output = self.output.recv(1 << 20).decode()
        assert messages[-1][1] == b"0", (output, messages)
        return output

    def save(self, during_cell=False):
        """Returns the state and the warnings."""
        first = [str(len(self.env)), *map("=".join, self.env.items()), ""]
        self.send("save", "\0".join([self.workspace, *(first if self.language == "bash" else [])]))
        if self.language == "python":
            while during_cell and not select.select([self.socket], [], [], 0.2)[0]:
                self.process.send_signal(signal.SIGURG)
            message, fds, _, _ = socket.recv_fds(self.socket, 100, 1)
            assert message == b"saving 0\n"
            with socket.socket(fileno=fds[0]) as source:
                messages = self.receive_until("saved", "failed", source=source)
        else:
            messages = self.receive_until("saved", "failed")
        assert messages[-1][0] == "saved", messages[-1]
        state = b"".join(body for kind, body in messages if kind == "state")
        return state, [body.decode() for kind, body in messages if kind == "warning"]

    def restore(self, state, is_fork=False, chunk=100_003):
        """Returns the warnings, or raises ValueError with the reason for a failure."""
        self.send("restore", f"{self.workspace}\0{int(is_fork)}")
        self.receive_until("started")
        for start in range(0, len(state), chunk):
            self.send("state", state[start : start + chunk])
        self.send("state", b"")
        messages = self.receive_until("restored", "failed")
        if messages[-1][0] == "failed":
            raise ValueError(messages[-1][1].decode())
        return [body.decode() for kind, body in messages if kind == "warning"]

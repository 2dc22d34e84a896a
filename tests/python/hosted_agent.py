"""Runs inside each sandbox of hosted_service.py, and does what the service asks there.

Standard input is a socket, on which each request arrives as a socket of its own.
"""

import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
import threading
from pathlib import Path

marks = itertools.count(10**12)


def kill_marked(mark):
    for limits in Path("/proc").glob("[0-9]*/limits"):
        with contextlib.suppress(OSError):
            if f" {mark} " in limits.read_text():
                os.kill(int(limits.parent.name), signal.SIGKILL)


def run(command, seconds, kills_background):
    # Every descendant inherits this limit, which marks it even if it leaves the session.
    mark = next(marks)
    with subprocess.Popen(
        ["prlimit", f"--rttime={mark}", "sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            return process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            return b""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if kills_background:
                kill_marked(mark)


def write(path, content):
    Path(path).write_bytes(content)
    return b""


def serve(fd):
    with socket.socket(fileno=fd) as client, contextlib.suppress(OSError):
        name, *arguments = pickle.load(client.makefile("rb"))
        client.sendall(b"+" + {"run": run, "write": write}[name](*arguments))


control = socket.socket(fileno=0)
while fds := socket.recv_fds(control, 1, 1)[1]:
    threading.Thread(target=serve, args=fds, daemon=True).start()

"""The cases that go through `sandhost serve`."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import sandhost

from .engines import print_one
from .measure import ENVIRONMENT, SANDHOST, Comparison, expect, mebibytes, process_tree, timed

CONCURRENCY = QUEUE = 4


@contextlib.contextmanager
def serving(config: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Starts a server and yields its address and pid. It logs every call, as it would in use."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "config").write_text(json.dumps(config))
        address = f"unix:{folder}/socket"
        command = [SANDHOST, "serve", "--config", f"{folder}/config", "--listen", address]
        with subprocess.Popen(command, stderr=log, env=ENVIRONMENT) as server:
            try:
                while "listening" not in Path(log.name).read_text():
                    expect(server.poll(), None)
                    time.sleep(0.05)
                yield address, server.pid
            finally:
                server.terminate()


def server_call() -> Comparison:
    with (
        serving({}) as (address, _),
        sandhost.connect(address) as remote,
        sandhost.Host() as embedded,
        remote.session() as far,
        embedded.session() as near,
    ):
        return Comparison(
            "a session call through the server", "embedded", None, allowance=0.0005
        ).interleave(60, timed(lambda: print_one(far), 50), timed(lambda: print_one(near), 50))


def _seconds_per_run(
    host: sandhost.Host, address: str, steps: int, rate: float | None
) -> list[float]:
    """Returns the seconds for each completed run, over ten seconds of load.

    With no `rate`, just enough clients keep the queue full. Otherwise ten times as many offer
    `rate` requests a second.
    """
    clients = CONCURRENCY + QUEUE if rate is None else 10 * (CONCURRENCY + QUEUE)
    code = f"n = 0\nfor i in range({steps}): n += i\nprint(1)"
    start = time.perf_counter()
    window = (start + 1, start + 11)
    refusals: list[float] = []

    def offer(number: int) -> int:
        done, due = 0, start + number / (rate or 1e9)
        while (now := time.perf_counter()) < window[1]:
            time.sleep(max(due - now, 0))
            due += clients / rate if rate else 0
            asked = time.perf_counter()
            try:
                expect(host.run(code).stdout, "1\n")
                done += window[0] <= time.perf_counter() < window[1]
            except sandhost.CapacityError:
                refusals.append(time.perf_counter() - asked)
        return done

    with ThreadPoolExecutor(clients) as threads, grpc.insecure_channel(address) as channel:
        counts = threads.map(offer, range(clients))
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        while time.perf_counter() < window[1]:
            expect(check(b"", timeout=1), b"\x08\x01")  # The response says SERVING.
            time.sleep(0.25)
        completed = sum(counts)
    if rate:
        expect(len(refusals) > 7 * completed, True)
        expect(sorted(refusals)[len(refusals) // 2] < 0.05, True)
    return [(window[1] - window[0]) / completed]


@contextlib.contextmanager
def _on_cpus(cpus: list[int]) -> Iterator[None]:
    """Confines this thread to `cpus`, with the threads and processes that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _overload(kind: str, steps: int) -> Comparison:
    config = {"queue": {"concurrency": CONCURRENCY, "size": QUEUE}}
    # The clients get other CPUs than the server, or their work would count against it.
    cpus = sorted(os.sched_getaffinity(0))
    with (
        _on_cpus(cpus[::2]),
        serving(config) as (address, _),
        _on_cpus(cpus[1::2]),
        sandhost.connect(address) as host,
    ):
        rate = 10 / _seconds_per_run(host, address, steps, None)[0]
        return Comparison(
            f"the server at ten times capacity (per {kind} run)", "at capacity", 0.9
        ).interleave(
            5,
            lambda: _seconds_per_run(host, address, steps, rate),
            lambda: _seconds_per_run(host, address, steps, None),
        )


def server_overload_short() -> Comparison:
    """With a much shorter run, clients in Python could not offer ten times the capacity."""
    return _overload("short", 500_000)


def server_overload_long() -> Comparison:
    return _overload("longer", 1_500_000)


def memory() -> dict[str, float]:
    count = 500
    with serving({}) as (address, pid), sandhost.connect(address) as host:

        def sizes() -> tuple[float, float]:
            time.sleep(1)
            return mebibytes(pid, "Rss"), sum(
                mebibytes(each, "Pss") for each in process_tree(pid)[1:]
            )

        print_one(host)
        idle, helpers = sizes()
        sessions = [host.session() for _ in range(count)]
        for session in sessions:
            print_one(session)
        busy, sandboxes = sizes()
        expect(len(os.listdir(f"/proc/{pid}/fd")) < 2 * count + 100, True)
    return {
        "An idle server's process (RSS)": idle,
        "What 1,000 sessions add to it": (busy - idle) * 1000 / count,
        "Each open `local` session's sandbox (PSS)": (sandboxes - helpers) / count,
    }


COMPARISONS = [server_call, server_overload_short, server_overload_long]

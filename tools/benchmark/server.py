"""The cases that go through `sandhost serve`."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import sandhost

from .egress import ENTER, proxy_flags
from .engines import print_one
from .measure import (
    ENVIRONMENT,
    PYTHON,
    SANDHOST,
    Comparison,
    Sampler,
    expect,
    mebibytes,
    process_tree,
    timed,
)

CONCURRENCY = QUEUE = 4


@contextlib.contextmanager
def serving(config: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Starts a server and yields its address and pid. It logs every call, as it would in use."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(config), file=file, flush=True)
        with _listening(SANDHOST, "serve", "--config", file.name) as server:
            yield server


@contextlib.contextmanager
def _listening(*words: str) -> Iterator[tuple[str, int]]:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        address = f"unix:{folder}/socket"
        command = [*words, "--listen", address]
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


class _TailComparison(Comparison):
    """A comparison whose ratio is of the two sides' p99s, and not of their medians."""

    def interleave(self, rounds: int, ours: Sampler, theirs: Sampler) -> Comparison:
        def p99_of(sampler: Sampler, kept: list[list[float]]) -> Sampler:
            def sample() -> list[float]:
                kept.append(list(sampler()))
                return statistics.quantiles(kept[-1], n=100)[-1:]

            return sample

        our_rounds: list[list[float]] = []
        their_rounds: list[list[float]] = []
        super().interleave(rounds, p99_of(ours, our_rounds), p99_of(theirs, their_rounds))
        self.ours = [each for times in our_rounds[-rounds:] for each in times]
        self.theirs = [each for times in their_rounds[-rounds:] for each in times]
        return self


@contextlib.contextmanager
def _noisy_client(address: str, *loads: str) -> Iterator[Callable[[Callable[[], object]], float]]:
    """Yields a function that does some work beside the loads, and returns their bytes a second."""
    command = [PYTHON, "-m", f"{__package__}.noise", address, *loads]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def toggle() -> str:
            assert it.stdin and it.stdout
            print(file=it.stdin, flush=True)
            return it.stdout.readline()

        def beside_noise(work: Callable[[], object]) -> float:
            toggle()
            work()
            rates: list[float] = json.loads(toggle())
            # A server that starved a load would seem quick to the other client.
            expect(min(rates) > 20e6, True)
            return sum(rates)

        yield beside_noise


def _calls_for(seconds: float, session: sandhost.Session) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        times += timed(lambda: print_one(session))()
    return times


def _beside(comparison: _TailComparison, address: str, *loads: str) -> Comparison:
    with (
        _noisy_client(address, *loads) as beside_noise,
        sandhost.connect(address) as host,
        host.session() as session,
    ):

        def disturbed() -> list[float]:
            times: list[float] = []
            # A round is long enough for a whole file to go in and come out.
            beside_noise(lambda: times.extend(_calls_for(3.5, session)))
            return times

        return comparison.interleave(5, disturbed, lambda: _calls_for(1.5, session))


def server_call_beside_bulk() -> Comparison:
    work = "a session call's p99, beside big files and a flood of output"
    with serving({}) as (address, _):
        return _beside(
            _TailComparison(work, "when idle", 1 / 2, 1 / 1.2), address, "files", "output"
        )


def server_call_beside_results() -> Comparison:
    work = "a session call's p99, beside 100 MiB results"
    with serving({}) as (address, _):
        return _beside(_TailComparison(work, "when idle", None), address, "results")


def proxy_call_beside_downloads() -> Comparison:
    work = "a session call's p99, beside downloads by the proxy"
    with proxy_flags() as flags, _listening(ENTER, SANDHOST, "serve", *flags) as (address, _):
        return _beside(_TailComparison(work, "when idle", None), address, "downloads")


def server_bulk_beside_calls() -> Comparison:
    """This is what the noisy client pays for the other's quick calls."""
    with (
        serving({}) as (address, _),
        _noisy_client(address, "files", "output") as beside_noise,
        sandhost.connect(address) as host,
        host.session() as session,
    ):
        work = "big files and a flood of output, beside ceaseless calls (per 100 MiB)"
        return Comparison(work, "alone", None).interleave(
            3,
            lambda: [(100 << 20) / beside_noise(lambda: _calls_for(2, session))],
            lambda: [(100 << 20) / beside_noise(lambda: time.sleep(2))],
        )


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
            f"the server at ten times capacity (per {kind} run)", "at capacity", 0.9, 0.97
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


COMPARISONS = [
    server_call,
    server_call_beside_bulk,
    server_call_beside_results,
    proxy_call_beside_downloads,
    server_bulk_beside_calls,
    server_overload_short,
    server_overload_long,
]

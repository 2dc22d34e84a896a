"""The cases for sessions that sleep, fork and roll back, on the `local` backend."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator

import sandhost

from .files import MAKE_FILES
from .measure import PYTHON, Comparison, execute, expect, mebibytes, process_tree, timed

MAKE_FRAME = """
import numpy as np, pandas as pd
frame = pd.DataFrame(np.ones((131_072, 10)))
"""
GENERATIONS = 50
SLEEPERS = 10_000
SLEEPERS_COST = "The host's growth (RSS), for 10,000 sleeping sessions"
MEMORY_LIMITS = {SLEEPERS_COST: 10}
# The pool refills and the last sandbox goes in this time, as they do between an agent's calls.
PAUSE = 0.05


@contextlib.contextmanager
def _host(*preload: str) -> Iterator[sandhost.Host]:
    """Opens a host whose store is on disk, as the default one is."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as store:
        config = {"sessions": {"store": store}}
        with sandhost.Host(config, options={"preload": preload}) as host:
            yield host


def _with_frame(host: sandhost.Host) -> sandhost.Session:
    session = host.session()
    expect(session.run(MAKE_FRAME).status, "ok")
    return session


def _use(session: sandhost.Session) -> sandhost.Session:
    expect(session.run("print(frame.iat[-1, -1])").stdout, "1.0\n")
    return session


def _beside_import(work: str, sample: Callable[[sandhost.Session], list[float]]) -> Comparison:
    with _host("pandas") as host, _with_frame(host) as session:
        return Comparison(work, "`python3 -c 'import pandas'`", 3, 20).interleave(
            15, lambda: sample(session), timed(lambda: execute(PYTHON, "-c", "import pandas"))
        )


def fork() -> Comparison:
    def sample(parent: sandhost.Session) -> list[float]:
        # A cell has run since the last fork, so that this one has to save the frame again.
        _use(parent)
        children: list[sandhost.Session] = []
        times = timed(lambda: children.append(_use(parent.fork(1)[0])), pause=PAUSE)()
        children[0].close()
        return [*times]

    return _beside_import("a fork with a 10 MiB frame, to its first result", sample)


def wake() -> Comparison:
    def sample(session: sandhost.Session) -> list[float]:
        session.sleep()
        return [*timed(lambda: _use(session), pause=PAUSE)()]

    return _beside_import("a wake, to its first result", sample)


def rollback() -> Comparison:
    def sample(session: sandhost.Session) -> list[float]:
        snapshot = session.snapshot()
        expect(session.run("frame = None").status, "ok")

        def roll_back() -> None:
            session.rollback(snapshot)
            _use(session)

        return [*timed(roll_back, pause=PAUSE)()]

    return _beside_import("a rollback, to its first result", sample)


def _late_beside_first(
    work: str, step: Callable[[sandhost.Session], sandhost.Session]
) -> Comparison:
    """Times `step` after it has been done 49 times or more, beside its first time."""
    numbers = itertools.count()
    with _host("pandas") as host:

        def advance(sessions: list[sandhost.Session]) -> list[float]:
            # Each generation leaves a file, so that a layer is added each time.
            sessions[0].write_file(str(next(numbers)), "x")
            times = timed(lambda: sessions.append(_use(step(sessions[0]))), pause=PAUSE)()
            if (old := sessions.pop(0)) is not sessions[0]:
                old.close()
            return [*times]

        def first() -> list[float]:
            sessions = [_use(_with_frame(host))]
            times = advance(sessions)
            sessions[0].close()
            return times

        line = [_with_frame(host)]
        for _ in range(GENERATIONS - 2):
            advance(line)
        return Comparison(work, "the first", 1 / 1.2).interleave(21, lambda: advance(line), first)


def late_fork() -> Comparison:
    return _late_beside_first("the 50th fork of a fork", lambda session: session.fork(1)[0])


def late_wake() -> Comparison:
    def put_to_sleep(session: sandhost.Session) -> sandhost.Session:
        session.sleep()
        return session

    return _late_beside_first("the 50th sleep and wake", put_to_sleep)


def small_save() -> Comparison:
    with _host() as host:

        def crowded() -> sandhost.Session:
            session = host.session(durable=True)
            code = MAKE_FILES.format(count=20_000, top=".")
            expect(session.run(code, as_script=True, omits_files=True, timeout=600).status, "ok")
            return session

        def first_save() -> list[float]:
            session = crowded()
            times = timed(session.snapshot, pause=PAUSE)()
            session.delete()
            return [*times]

        texts = map(str, itertools.count())
        with crowded() as kept:

            def next_save() -> list[float]:
                kept.write_file("0/0/0.txt", next(texts))
                return [*timed(kept.snapshot, pause=PAUSE)()]

            work = "a durable save, after one file of 20,000 has changed"
            return Comparison(work, "the first save", 20).interleave(7, next_save, first_save)


def growth_for_sleepers() -> float:
    """Returns what sleeping sessions cost the host, and checks that they have no process or fd."""
    with _host() as host:

        def add_sleepers(count: int) -> tuple[float, int, int]:
            for _ in range(count):
                session = host.session()
                session.write_file("file", "x")
                session.sleep()
                session.detach()
            time.sleep(6)  # Lets the copies of the template end.
            pid = os.getpid()
            return mebibytes(pid, "Rss"), len(process_tree(pid)), len(os.listdir("/proc/self/fd"))

        before, after = add_sleepers(100), add_sleepers(SLEEPERS)
        expect(after[1:], before[1:])
        expect(sum(each.asleep for each in host.sessions()), SLEEPERS + 100)
    return after[0] - before[0]


def memory() -> dict[str, float]:
    """Measures in a new process, because this one would reuse what earlier cases have freed."""
    code = f"import {__name__} as cases; print(cases.growth_for_sleepers())"
    return {SLEEPERS_COST: float(subprocess.check_output([PYTHON, "-c", code]))}


COMPARISONS = [fork, wake, rollback, late_fork, late_wake, small_save]

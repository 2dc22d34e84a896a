"""The cases that need only the `local` backend."""

import itertools
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import sandhost

from .measure import (
    ENVIRONMENT,
    PYTHON,
    ROOT,
    SANDHOST,
    Comparison,
    bubblewrap,
    execute,
    expect,
    mebibytes,
    per_run,
    process_tree,
    timed,
    two_at_a_time,
)

PANDAS_JOB = """
import pandas as pd
frame = pd.DataFrame({"key": list("abcd") * 25, "value": range(100)})
print(frame.groupby("key")["value"].sum().max())
"""
CPU_LOOP = """
import time
time.sleep(0.01)  # Lets the pool's refill and the last run's clean-up finish.
def spin():
    start, total = time.perf_counter(), 0
    for n in range(600_000):
        total += n * n
    return time.perf_counter() - start
print(spin())
"""


def pooled() -> Comparison:
    with sandhost.Host() as host:
        return Comparison(
            "`print(1)`, fresh sandbox, pool ready", "`python3 -c`", 15, 40
        ).interleave(
            200,
            timed(lambda: expect(host.run("print(1)").stdout, "1\n"), pause=0.015),
            timed(lambda: expect(execute(PYTHON, "-c", "print(1)"), b"1\n"), pause=0.015),
        )


def against_pooled(work: str, options: Callable[[], Mapping[str, Any]]) -> Comparison:
    """Compares a run that has these options with a plain one, both from the default pool."""
    with sandhost.Host() as host:
        return Comparison(work, "with none", 1 / 1.5, 1).interleave(
            200,
            timed(lambda: expect(host.run("print(1)", **options()).stdout, "1\n"), pause=0.015),
            timed(lambda: expect(host.run("print(1)").stdout, "1\n"), pause=0.015),
        )


def own_limits() -> Comparison:
    limits = {"memory": "256MiB", "cpus": 1, "processes": 64, "disk": "64MiB"}
    return against_pooled("the same, with its own limits", lambda: {"limits": limits})


def new_limits() -> Comparison:
    sizes = itertools.count(256 << 20, 1 << 20)
    return against_pooled(
        "the same, with a new memory limit each time", lambda: {"limits": {"memory": next(sizes)}}
    )


def own_files() -> Comparison:
    files = {"data.csv": "a,b\n" * 1000, "notes/read.txt": "text", "helper.py": "x = 1"}
    return against_pooled("the same, with three files", lambda: {"files": files})


def own_variables() -> Comparison:
    env = {"TASK": "sum", "ATTEMPT": "2"}
    return against_pooled("the same, with two variables", lambda: {"env": env})


def throughput() -> Comparison:
    with tempfile.NamedTemporaryFile("w") as requests:
        print('{"code": "print(1)"}\n' * 1000, file=requests, flush=True)

        def batch() -> None:
            expect(
                execute(SANDHOST, "batch", requests.name, "--jobs", "2").count(b'"stdout":"1\\n"'),
                1000,
            )

        return Comparison(
            "1,000 such runs, two at a time (per run)", "bubblewrap", 4, 10
        ).interleave(
            5,
            per_run(batch, 1000),
            two_at_a_time(lambda: expect(bubblewrap("print(1)"), b"1\n"), 1000),
        )


def pandas() -> Comparison:
    with sandhost.Host() as host:
        return Comparison(
            "a pandas job that recurs, sustained (per run)", "bubblewrap", 12, 30
        ).interleave(
            3,
            two_at_a_time(lambda: expect(host.run(PANDAS_JOB).stdout, "1275\n"), 300),
            two_at_a_time(lambda: expect(bubblewrap(PANDAS_JOB), b"1275\n"), 20),
        )


def session_call() -> Comparison:
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(stderr=subprocess.DEVNULL)
    try:
        with sandhost.Host() as host, host.session() as session:
            return Comparison("one session call", "ipykernel", 10, 25).interleave(
                20,
                timed(lambda: expect(session.run("print(1)").stdout, "1\n"), 50),
                timed(
                    lambda: kernel.execute_interactive("print(1)", output_hook=lambda _: None), 50
                ),
            )
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def cold_start() -> Comparison:
    return Comparison("`sandhost run`, whole process", "bubblewrap", 1 / 1.2, 1).interleave(
        200,
        timed(lambda: expect(execute(SANDHOST, "run", "-c", "print(1)"), b"1\n"), pause=0.015),
        timed(lambda: expect(bubblewrap("print(1)"), b"1\n"), pause=0.015),
    )


def cpu() -> Comparison:
    comparison = Comparison("a CPU-bound loop", "the same, outside", 1 / 1.02, 1)

    def sample_a_new_host() -> None:
        with sandhost.Host() as host:
            comparison.interleave(
                30,
                lambda: [float(host.run(CPU_LOOP).stdout)],
                lambda: [float(execute(PYTHON, "-c", CPU_LOOP))],
            )

    # The loop's speed depends on the stack's random address, which a template's forks share.
    for _ in range(10):
        sample_a_new_host()
    return comparison


def large_file() -> Comparison:
    with (
        tempfile.TemporaryDirectory() as folder,
        sandhost.Host() as host,
        host.session() as session,
    ):
        source, middle, back = (Path(folder, name) for name in "abc")
        source.write_bytes(os.urandom(100 << 20))

        def through_sandbox() -> None:
            writing = session.start_write("big")
            with source.open("rb", buffering=0) as file:
                while piece := file.read(1 << 18):
                    writing.write(piece)
            writing.close_input()
            writing.wait()
            with back.open("wb", buffering=0) as file:
                file.writelines(chunk.data for chunk in session.start_read("big"))

        def copy_twice() -> None:
            execute("cp", str(source), str(middle))
            execute("cp", str(middle), str(back))

        def check_and_reset(times: list[float]) -> list[float]:
            expect(back.read_bytes() == source.read_bytes(), True)
            session.command("rm -f big")
            middle.unlink(missing_ok=True)
            back.unlink()
            return times

        return Comparison("a 100 MiB file in and out", "`cp` twice", 1 / 3).interleave(
            15,
            lambda: check_and_reset([*timed(through_sandbox)()]),
            lambda: check_and_reset([*timed(copy_twice)()]),
        )


def many_sessions() -> Comparison:
    with sandhost.Host() as crowded, sandhost.Host() as quiet:
        many = [crowded.session() for _ in range(500)]
        few = [quiet.session() for _ in range(50)]
        for session in many + few:
            expect(session.run("print(1)").stdout, "1\n")
        return Comparison("a call with 500 sessions open", "with 50 open", None).interleave(
            100,
            timed(lambda: many[0].run("print(1)"), 20),
            timed(lambda: few[0].run("print(1)"), 20),
        )


def python_overhead() -> Comparison:
    command = [str(ROOT / "build/bin/sandhost-time-calls"), json.dumps({"python": PYTHON})]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as native,
        sandhost.Host() as host,
        host.session() as session,
    ):

        def from_cpp() -> list[float]:
            assert native.stdin
            assert native.stdout
            native.stdin.write(b"50\n")
            return [float(seconds) for seconds in native.stdout.read(65536).split()]

        return Comparison("a session call from Python", "from C++", None).interleave(
            60, timed(lambda: session.run("print(1)"), 50), from_cpp
        )


def memory() -> dict[str, float]:
    """Returns the memory, in MiB, of a `sandhost batch` that is waiting for input."""
    totals = {}
    for pool in (4, 54):
        with tempfile.NamedTemporaryFile("w") as config:
            print(json.dumps({"backends": {"local": {"pool": pool}}}), file=config, flush=True)
            command = [SANDHOST, "batch", "-", "--config", config.name]
            with subprocess.Popen(command, stdin=subprocess.PIPE, env=ENVIRONMENT) as idle:
                time.sleep(2)
                totals[pool] = (
                    sum(mebibytes(pid, "Pss") for pid in process_tree(idle.pid)),
                    mebibytes(idle.pid, "Rss"),
                )
    return {
        "An idle host's process (RSS)": totals[4][1],
        "With its helper, template and pool of 4 (PSS)": totals[4][0],
        "Each further ready Python sandbox (PSS)": (totals[54][0] - totals[4][0]) / 50,
    }


COMPARISONS = [
    pooled,
    own_limits,
    new_limits,
    own_files,
    own_variables,
    throughput,
    pandas,
    session_call,
    cold_start,
    cpu,
    large_file,
    many_sessions,
    python_overhead,
]

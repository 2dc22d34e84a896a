"""Timing, and the peers."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANDHOST = str(ROOT / "build/bin/sandhost")
PYTHON = sys.executable
ENVIRONMENT = {"PATH": f"{Path(PYTHON).parent}:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp"}

# Returns one or more times, in seconds.
Sampler = Callable[[], Sequence[float]]


@dataclass
class Comparison:
    work: str
    peer: str
    # How many times quicker than the peer. Under 1 allows sandhost to be slower.
    must: float | None
    aim: float | None = None
    # In place of `must`: how many seconds longer than the peer.
    allowance: float | None = None
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)

    def interleave(self, rounds: int, ours: Sampler, theirs: Sampler) -> "Comparison":
        """After one round that is not counted."""
        ours()
        theirs()
        for _ in range(rounds):
            our_times, their_times = ours(), theirs()
            self.ours += our_times
            self.theirs += their_times
            self.ratios.append(statistics.median(their_times) / statistics.median(our_times))
        return self

    @property
    def speed_up(self) -> float:
        """Round by round, so that a machine whose speed drifts affects both sides alike."""
        return statistics.median(self.ratios)


def timed(work: Callable[[], object], count: int = 1, pause: float = 0) -> Sampler:
    def sample() -> list[float]:
        times = []
        for _ in range(count):
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return times

    return sample


def per_run(work: Callable[[], object], runs: int) -> Sampler:
    return lambda: [timed(work)()[0] / runs]


def two_at_a_time(work: Callable[[], object], runs: int) -> Sampler:
    def run_all() -> None:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda _: work(), range(runs)))

    return per_run(run_all, runs)


def execute(*command: str) -> bytes:
    """With less of our own overhead than subprocess would add."""
    reading, writing = os.pipe()
    actions = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, writing, 1),
    ]
    pid = os.posix_spawnp(command[0], command, ENVIRONMENT, file_actions=actions)
    os.close(writing)
    with open(reading, "rb", buffering=0) as pipe:
        output = pipe.readall()
    expect(os.waitpid(pid, 0)[1], 0)
    return output


def bubblewrap(code: str) -> bytes:
    return execute(
        *["bwrap", "--unshare-all", "--die-with-parent", "--new-session"],
        *["--ro-bind", "/usr", "/usr"],
        *["--symlink", "usr/bin", "/bin"],
        *["--symlink", "usr/lib", "/lib"],
        *["--symlink", "usr/lib64", "/lib64"],
        *["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"],
        *["--ro-bind", sys.prefix, sys.prefix],
        *[PYTHON, "-c", code],
    )


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def mebibytes(pid: int, kind: str) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(kind + ":")) / 1024


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise SystemExit(f"a measured run went wrong: {got!r:.200} is not {wanted!r:.200}")

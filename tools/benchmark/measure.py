"""What the cases share: timing, running other programs, and reading their memory."""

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

# A sampler does some work and returns one or more times, in seconds.
Sampler = Callable[[], Sequence[float]]


@dataclass
class Comparison:
    """The times of one piece of work in sandhost and in a peer, and the targets for them."""

    work: str
    peer: str
    # The required and the hoped-for speed-up over the peer. Under 1 allows sandhost to be slower.
    must: float | None
    aim: float | None = None
    # A case may instead require that sandhost takes at most this many seconds more than the peer.
    allowance: float | None = None
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)

    def interleave(self, rounds: int, ours: Sampler, theirs: Sampler) -> "Comparison":
        """Samples the two sides in turn, after one warm-up round that is not counted."""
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
        """The median of each round's ratio, so that drift in the machine's speed cancels out."""
        return statistics.median(self.ratios)


def timed(work: Callable[[], object], count: int = 1, pause: float = 0) -> Sampler:
    """Times `count` calls of `work` apart, and idles for `pause` seconds before each."""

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
    """Times one call of `work` that makes `runs` runs, and gives the time for each run."""
    return lambda: [timed(work)()[0] / runs]


def two_at_a_time(work: Callable[[], object], runs: int) -> Sampler:
    def run_all() -> None:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda _: work(), range(runs)))

    return per_run(run_all, runs)


def execute(*command: str) -> bytes:
    """Runs a command and returns its output. subprocess would add its own overhead to the time."""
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


def process_tree(pid: int) -> list[int]:
    """Returns `pid` and then the ids of all its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(member for child in children for member in process_tree(child))]


def mebibytes(pid: int, kind: str) -> float:
    """Returns one measure of a process's memory, such as "Rss" or "Pss"."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(kind + ":")) / 1024


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise SystemExit(f"a measured run went wrong: {got!r:.200} is not {wanted!r:.200}")

"""The cases that compare sandhost with other sandboxes. They have no targets."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import sandhost

from .engines import IMAGE, RIGS, docker, host_on, print_one
from .measure import PYTHON, ROOT, Comparison, Sampler, expect, timed, two_at_a_time

PEERS_PYTHON = ROOT / "build/peers-venv/bin/python"
FRESH_RUN = "`print(1)`, fresh sandbox, pool ready"
PAUSE = 0.015
BATCH = 200
LOOP = """
def spin():
    total = 0
    for n in range(2_000_000):
        total += n * n
    return total
print(spin())
"""
LOOP_OUTPUT = "2666664666667000000\n"


@contextlib.contextmanager
def worker(
    *peer: str, code: str = "print(1)", output: str = "1\n", runs: int = 1, pause: float = PAUSE
) -> Iterator[Sampler]:
    """Starts peer_worker.py, and gives a sampler of the time for each of a call's `runs` runs."""
    command = [str(PEERS_PYTHON), "-m", "benchmark.peer_worker", *peer]
    with subprocess.Popen(
        command, cwd=ROOT / "tools", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def sample() -> list[float]:
            assert process.stdin
            assert process.stdout
            time.sleep(pause)
            print(json.dumps(code), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                raise SystemExit(f"the peer {peer[0]} does not run here")
            took, printed = json.loads(answer)
            expect(printed, output * runs)
            return [took / runs]

        yield sample


def _beside_a_fresh_run(peer: str, theirs: Sampler) -> Comparison:
    with sandhost.Host() as host:
        ours = timed(lambda: print_one(host), pause=PAUSE)
        return Comparison(FRESH_RUN, peer, None).interleave(200, ours, theirs)


def sandlock_run() -> Comparison:
    with worker("sandlock_run", PYTHON) as theirs:
        return _beside_a_fresh_run("sandlock, `run`", theirs)


def sandlock_fork() -> Comparison:
    with worker("sandlock_fork", "1") as theirs:
        return _beside_a_fresh_run("sandlock, `fork(1)`", theirs)


def sandlock_batch() -> Comparison:
    with (
        sandhost.Host() as host,
        worker("sandlock_fork", str(BATCH), runs=BATCH, pause=0.1) as theirs,
    ):
        return Comparison(
            f"{BATCH} such runs (per run)", f"sandlock, `fork({BATCH})`", None
        ).interleave(10, two_at_a_time(lambda: print_one(host), BATCH), theirs)


def nsjail() -> Comparison:
    """Uses the mode that makes a jail for each connection, which saves starting nsjail itself."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address, port = probe.getsockname()
    command = ["nsjail", "-Ml", "--bindhost", address, "--port", str(port), "--really_quiet"]
    command += ["--user", "99999", "--group", "99999"]
    command += [f"--bindmount_ro={folder}" for folder in ("/usr", "/lib", "/lib64", sys.prefix)]

    def connect() -> None:
        with socket.create_connection((address, port), 10) as jail, jail.makefile() as output:
            expect(output.readline(), "1\n")

    with subprocess.Popen([*command, "--", PYTHON, "-c", "print(1)"]) as listener:
        try:
            time.sleep(1)  # Lets nsjail bind its port.
            return _beside_a_fresh_run("nsjail, listening", timed(connect, pause=PAUSE))
        finally:
            listener.terminate()


def monty() -> Comparison:
    with worker("monty", "{}") as theirs:
        return _beside_a_fresh_run("pydantic-monty, worker reused", theirs)


def monty_new_worker() -> Comparison:
    with worker("monty", '{"max_checkouts_per_worker": 1, "pre_warm": 1}') as theirs:
        return _beside_a_fresh_run("pydantic-monty, new worker", theirs)


def monty_loop() -> Comparison:
    with sandhost.Host() as host, worker("monty", "{}", code=LOOP, output=LOOP_OUTPUT) as theirs:
        ours = timed(lambda: expect(host.run(LOOP).stdout, LOOP_OUTPUT), pause=PAUSE)
        return Comparison("a CPU-bound loop, request to result", "pydantic-monty", None).interleave(
            30, ours, theirs
        )


@contextlib.contextmanager
def image_that_starts_a_shell() -> Iterator[str]:
    """Gives the rig's image with a shell as its command, which llm-sandbox needs."""
    container = docker("create", "--network=none", IMAGE).decode().strip()
    try:
        image = docker("commit", '--change=CMD ["bash"]', container).decode().strip()
    finally:
        docker("rm", container)
    try:
        yield image
    finally:
        docker("rmi", "--force", image)


def docker_llm_sandbox() -> Comparison:
    engine = f"unix://{(RIGS / 'docker').resolve()}/docker.sock"
    with (
        host_on("docker", "docker", 1) as host,
        image_that_starts_a_shell() as image,
        worker("llm_sandbox", engine, image, pause=0.7) as theirs,
    ):
        return Comparison("Docker, pool ready", "llm-sandbox, pool ready", None).interleave(
            10, timed(lambda: print_one(host), pause=0.3), theirs
        )


COMPARISONS = [
    sandlock_run,
    sandlock_fork,
    sandlock_batch,
    # Debian has no package of nsjail, so it is measured only where someone has installed it.
    *([nsjail] if shutil.which("nsjail") else []),
    monty,
    monty_new_worker,
    monty_loop,
    docker_llm_sandbox,
]

"""Runs code in another project's sandbox, for peers.py.

It is a process of its own because those packages have their own environment, and because sandlock
forks its caller, which must therefore be small. The arguments name a peer and give its settings.
Each line of input is some code as JSON, and is answered with the seconds it took and its output.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

# A runner takes code and returns its output. What it puts on the stack is undone after the timing.
Runner = Callable[[str, contextlib.ExitStack], str]
SYSTEM_FOLDERS = ["/usr", "/lib", "/lib64", "/bin", "/etc"]


@contextlib.contextmanager
def sandlock_run(python: str) -> Iterator[Runner]:
    from sandlock import Sandbox  # type: ignore[import-not-found]

    def run(code: str, _: contextlib.ExitStack) -> str:
        return str(sandbox.run([python, "-c", code]).stdout, "utf-8")

    readable = [*SYSTEM_FOLDERS, os.path.dirname(os.path.dirname(python))]
    sandbox = Sandbox(fs_readable=readable, clean_env=True)
    yield run


@contextlib.contextmanager
def sandlock_fork(clones: str) -> Iterator[Runner]:
    from sandlock import Sandbox

    def run(code: str, _: contextlib.ExitStack) -> str:
        # sandlock's own way to collect output starts a further sandbox, which a pipe spares it.
        reading, writing = os.pipe()

        def work(_: int) -> None:
            os.dup2(writing, 1)
            exec(code, {})

        Sandbox(fs_readable=SYSTEM_FOLDERS, init_fn=lambda: None, work_fn=work).fork(int(clones))
        os.close(writing)
        with open(reading) as output:
            return output.read()

    yield run


@contextlib.contextmanager
def monty(settings: str) -> Iterator[Runner]:
    from pydantic_monty import CollectString, Monty  # type: ignore[import-not-found]

    def run(code: str, afterwards: contextlib.ExitStack) -> str:
        output = CollectString()
        session = afterwards.enter_context(pool.checkout())
        session.feed_run(
            code, print_callback=output, external_lookup=tools if "add(" in code else None
        )
        return str(output.output)

    tools = {"add": lambda a, b: a + b}
    with Monty(**json.loads(settings)) as pool:
        yield run


@contextlib.contextmanager
def llm_sandbox(engine: str, image: str) -> Iterator[Runner]:
    import docker  # type: ignore[import-untyped]
    from llm_sandbox import SandboxSession  # type: ignore[import-not-found]
    from llm_sandbox.pool import PoolConfig, create_pool_manager  # type: ignore[import-not-found]

    def run(code: str, afterwards: contextlib.ExitStack) -> str:
        session = afterwards.enter_context(SandboxSession(lang="python", pool=pool))
        return str(session.run(code).stdout)

    pool = create_pool_manager(
        backend="docker",
        # By default the pool gives a container to one session after another. Its health
        # checks are put off, so that none falls within a timing.
        config=PoolConfig(min_pool_size=1, max_container_uses=1, health_check_interval=3600),
        lang="python",
        image=image,
        client=docker.DockerClient(base_url=engine),
        runtime_configs={
            "network_mode": "none",
            # A new container tries to upgrade pip, which would wait for the network.
            "environment": {"PIP_NO_INDEX": "1"},
            # The container's shell ignores the usual signal, which would delay its removal.
            "stop_signal": "SIGKILL",
        },
    )
    with contextlib.closing(pool):
        yield run


PEERS: dict[str, Callable[..., contextlib.AbstractContextManager[Runner]]] = {
    each.__name__: each for each in (sandlock_run, sandlock_fork, monty, llm_sandbox)
}


def main() -> None:
    with PEERS[sys.argv[1]](*sys.argv[2:]) as run:
        for line in sys.stdin:
            code = json.loads(line)
            with contextlib.ExitStack() as afterwards:
                start = time.perf_counter()
                output = run(code, afterwards)
                took = time.perf_counter() - start
            print(json.dumps([took, output]), flush=True)


main()

"""A task or a thread that waits for an operation holds no fd of its own."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import sandhost
from conftest import python

THOUSAND_TASKS = """
import asyncio, resource, sandhost
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

async def main():
    async with sandhost.AsyncHost() as host:
        async with host.session() as session:
            # This cell starts when its input ends, so all of the tasks wait behind it at once.
            first = session.start("n = int(input())", stream_input=True, timeout="2m")
            tasks = [asyncio.create_task(session.run(f"print(n + {i})")) for i in range(1000)]
            await asyncio.sleep(0)
            await first.write("5\\n")
            first.close_input()
            results = await asyncio.gather(*tasks)
    print(sum(result.stdout == f"{5 + i}\\n" for i, result in enumerate(results)))

asyncio.run(main())
"""


def open_fds():
    return len(os.listdir("/proc/self/fd"))


async def session_of(host):
    return await host.session()


def test_a_thousand_tasks_wait_under_the_usual_limit_on_open_files():
    assert python(THOUSAND_TASKS).stdout == "1000\n"


def test_waiting_tasks_add_no_fds(config):
    async def main():
        async with sandhost.AsyncHost(config, warm=False) as host, host.session() as session:
            held = session.start("pass", stream_input=True)
            before = open_fds()
            tasks = [asyncio.create_task(session.run("print(1)")) for _ in range(50)]
            await asyncio.sleep(0)
            assert open_fds() - before < 10
            held.close_input()
            assert [result.stdout for result in await asyncio.gather(*tasks)] == ["1\n"] * 50

    asyncio.run(main())


def test_several_loops_wait_for_one_operation_and_keep_no_fd():
    host = sandhost.AsyncHost(warm=False)
    session = asyncio.run(session_of(host))
    asyncio.run(session.run("1"))
    gc.collect()
    before = open_fds()

    async def wait_in_two_tasks(operation):
        return [
            result.stdout for result in await asyncio.gather(operation.wait(), operation.wait())
        ]

    with ThreadPoolExecutor(4) as threads:
        running = session.start("import time; time.sleep(0.2); print(1)")
        waits = [wait_in_two_tasks(running) for _ in range(4)]
        assert list(threads.map(asyncio.run, waits)) == [["1\n", "1\n"]] * 4
    del running, waits
    gc.collect()
    assert open_fds() <= before
    asyncio.run(host.close())

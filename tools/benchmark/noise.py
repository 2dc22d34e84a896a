"""A client that keeps a server busy with bulk data, in a process of its own.

It takes the server's address and the names of its loads. One line of input starts the loads, and
the next stops them. The reply to the second is the bytes a second that each load has moved.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import sandhost

from .egress import download
from .measure import expect

FILE_BYTES = 100 << 20
PIECE = os.urandom(1 << 18)

# A load does one piece of work, and yields the size of each part as it goes.
Load = Callable[[sandhost.Session], Iterator[int]]


def files(session: sandhost.Session) -> Iterator[int]:
    with session.start_write("big") as writing:
        for _ in range(FILE_BYTES // len(PIECE)):
            expect(writing.write(PIECE), True)
            yield len(PIECE)
    with session.start_read("big") as reading:
        yield from (len(chunk.data) for chunk in reading)
    session.remove("big")


def output(session: sandhost.Session) -> Iterator[int]:
    with session.spawn("yes") as flood:
        yield from (len(chunk.data) for chunk in flood)


def results(session: sandhost.Session) -> Iterator[int]:
    result = session.run(f"_ = open('big', 'wb').write(bytes({FILE_BYTES}))")
    expect([len(file.content) for file in result.files], [FILE_BYTES])
    yield FILE_BYTES


def downloads(session: sandhost.Session) -> Iterator[int]:
    expect(session.run(download(FILE_BYTES >> 20)).status, "ok")
    yield FILE_BYTES


def _repeat(load: Load, session: sandhost.Session, is_over: threading.Event) -> float:
    start, moved = time.perf_counter(), 0
    while True:
        for size in load(session):
            moved += size
            if is_over.is_set():
                return moved / (time.perf_counter() - start)


def main() -> None:
    address, *names = sys.argv[1:]
    loads = {load.__name__: load for load in (files, output, results, downloads)}
    with sandhost.connect(address) as host, ThreadPoolExecutor(len(names)) as threads:
        sessions = {name: host.session() for name in names}
        while sys.stdin.readline():
            is_over = threading.Event()
            work = [threads.submit(_repeat, loads[n], sessions[n], is_over) for n in names]
            print(flush=True)
            sys.stdin.readline()
            is_over.set()
            print(json.dumps([each.result() for each in work]), flush=True)


if __name__ == "__main__":
    main()

"""Makes one call to a tool, as protocol/tool_calls.hpp describes, with or without an event loop."""

import json
import os
import sys

from . import channel, tool_values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    # A call yields an fd, and whether it is to be written, each time that it must wait.
    Steps = Generator[tuple[int, bool], None, Any]

# An event loop makes at most this many calls at once, because each takes fds while it waits.
MOST_CALLS_IN_A_LOOP = 64
# A ToolError that stands for one of these exceptions can be caught as that exception too.
BUILT_IN_ERRORS: tuple[type[Exception], ...] = (
    *(TypeError, ValueError, KeyError, IndexError, LookupError, ZeroDivisionError, RuntimeError),
    *(NotImplementedError, TimeoutError, PermissionError, FileNotFoundError, ConnectionError),
)


class ToolError(Exception):
    __module__ = "builtins"
    name = "ToolError"

    def __new__(cls, message: str = "", name: str = "ToolError") -> Any:
        kind = ERROR_CLASSES.get(name, cls)
        return kind.__bases__[-1].__new__(kind, message)

    def __init__(self, message: str = "", name: str = "ToolError") -> None:
        self.args, self.name = (message,), name

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> Any:
        return ToolError, (str(self), self.name)


ERROR_CLASSES: dict[str, type] = {
    kind.__name__: type("ToolError", (ToolError, kind), {"__module__": "builtins"})
    for kind in BUILT_IN_ERRORS
}


encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
decode = json.JSONDecoder(object_hook=tool_values.from_json_object).decode


def read_some(fd: int, size: int) -> Steps:
    while True:
        try:
            if more := os.read(fd, size):
                return more
            raise EOFError
        except BlockingIOError:
            yield fd, False


class Client:
    """Calls the tools of one run, from any thread or forked process."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        # One blocking connection is kept between calls, with the identity of its FIFO.
        self.idle: list[tuple[list[int], os.stat_result]] = []
        self.loop_slots: tuple[Any, Any] = (None, None)

    def close(self) -> None:
        while fds := self.take_idle():
            for fd in fds:
                os.close(fd)

    def take_idle(self) -> list[int]:
        """Returns the idle connection, unless there is none or the code has closed its fds."""
        try:
            fds, identity = self.idle.pop()
            if channel.is_owner() and os.path.samestat(os.fstat(fds[0]), identity):
                return fds
        except (IndexError, OSError):
            pass
        return []

    def connect(self, fds: list[int], blocks: bool) -> Steps:
        """Puts the two ends of a new connection in `fds`: its answers, and then its calls."""

        def open_fifo(name: str, mode: int) -> int:
            fd = os.open(f"{self.folder}/{name}", mode | os.O_NONBLOCK)
            os.set_blocking(fd, blocks)
            return fd

        free = open_fifo("free", os.O_RDONLY)
        try:
            name = (yield from read_some(free, 1)).decode()
        finally:
            os.close(free)
        fds.append(open_fifo(name + ".answers", os.O_RDONLY))
        fds.append(open_fifo(name + ".calls", os.O_WRONLY))

    def exchange(self, call: bytes, blocks: bool) -> Steps:
        """Sends a call, and returns the status and the body of its answer."""
        fds = self.take_idle() if blocks else []
        try:
            if not fds:
                yield from self.connect(fds, blocks)
            unsent = memoryview(call)
            while unsent:
                try:
                    unsent = unsent[os.write(fds[1], unsent) :]
                except BlockingIOError:
                    yield fds[1], True
            answer = bytearray()
            while not (start := answer.find(b"\n") + 1):
                answer += yield from read_some(fds[0], 4096)
            status, length = answer[:start].decode().split()
            while len(answer) < start + int(length):
                answer += yield from read_some(fds[0], 65536)
            if blocks and not self.idle and channel.is_owner():
                kept, fds = fds, []
                self.idle.append((kept, os.fstat(kept[0])))
            return status, answer[start:].decode("utf-8", "replace")
        except (EOFError, BrokenPipeError, FileNotFoundError):
            return "ToolError", "the run that had this tool has ended"
        finally:
            for fd in fds:
                os.close(fd)

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            next(self.exchange(encode_call(name, arguments), True))
        except StopIteration as done:
            answer = done.value
        return decode_answer(*answer)

    async def call_in_loop(self, name: str, arguments: dict[str, Any]) -> Any:
        asyncio = sys.modules["asyncio"]
        loop = asyncio.get_running_loop()
        owner, slots = self.loop_slots
        if owner is not loop:
            slots = asyncio.Semaphore(MOST_CALLS_IN_A_LOOP)
            self.loop_slots = loop, slots
        async with slots:
            steps = self.exchange(encode_call(name, arguments), False)
            try:
                while True:
                    fd, is_writing = next(steps)
                    ready = asyncio.Event()
                    (loop.add_writer if is_writing else loop.add_reader)(fd, ready.set)
                    try:
                        await ready.wait()
                    finally:
                        (loop.remove_writer if is_writing else loop.remove_reader)(fd)
            except StopIteration as done:
                answer = done.value
            finally:
                steps.close()
        return decode_answer(*answer)


def encode_call(name: str, arguments: dict[str, Any]) -> bytes:
    return f"{name}\0{encode(tool_values.to_json_types(arguments))}\0\0".encode()


def decode_answer(status: str, body: str) -> Any:
    if status != "ok":
        raise ToolError(body, status)
    return decode(body)

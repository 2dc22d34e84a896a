"""Work under way: live output, input, signals and cancelling."""

import asyncio
import ctypes
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator

from . import _native
from ._actions import Data, as_bytes
from .errors import CapacityError, require_started
from .results import Chunk, Denial, Entry, Failure, File, Result

# How soon a blocked call notices Ctrl-C.
_SLICE_MS = 50


class _Handle:
    """Letting go of one cancels its work, unless it was detached."""

    def __init__(
        self, pointer: int, owner: object, check: Callable[[Result], Result] = require_started
    ) -> None:
        self._library = _native.library()
        self._pointer = pointer
        # Keeps the host or session from being collected, and so closed, while this runs.
        self._owner = owner
        self._check = check
        self._result: Result | None = None
        # Leaving a `with` block completes an upload, and cancels anything else.
        self._is_upload = False
        self._waiters: dict[int, list[asyncio.Event]] = {}

    def __del__(self) -> None:
        self._library.sandhost_operation_free(self._pointer)

    def __reduce__(self) -> str:
        raise TypeError("an operation cannot be copied or pickled")

    @property
    def done(self) -> bool:
        return self._holds(_native.FINISHED)

    def cancel(self) -> None:
        """Stops it. A session's cell is interrupted, as by Ctrl-C."""
        self._library.sandhost_operation_cancel(self._pointer)

    def detach(self) -> None:
        """Lets it go on when this object is gone."""
        self._library.sandhost_operation_detach(self._pointer)

    def signal(self, number: int) -> None:
        self._library.sandhost_operation_signal(self._pointer, number)

    def resize(self, columns: int, rows: int) -> None:
        self._library.sandhost_operation_resize(self._pointer, columns, rows)

    def close_input(self) -> None:
        self._library.sandhost_operation_close_input(self._pointer)

    def _holds(self, event: int, milliseconds: int = 0) -> bool:
        return bool(self._library.sandhost_operation_wait_for(self._pointer, event, milliseconds))

    def _take_chunk(self) -> Chunk | None:
        piece = _native.Bytes()
        stream = self._library.sandhost_operation_read(self._pointer, ctypes.byref(piece))
        if stream == _native.END:
            self._take_result()
            return None
        return Chunk("stdout" if stream == _native.STDOUT else "stderr", piece.copy())

    def _give(self, data: Data) -> bool:
        data = as_bytes(data, "the input")
        return bool(self._library.sandhost_operation_write(self._pointer, data, len(data)))

    def _take_result(self) -> Result:
        if self._result is None:
            library, pointer = self._library, self._pointer
            fields = json.loads(library.sandhost_result_json(pointer, 0))
            fields["stdout_bytes"] = library.sandhost_result_output(pointer, _native.STDOUT).copy()
            fields["stderr_bytes"] = library.sandhost_result_output(pointer, _native.STDERR).copy()
            fields["error"] = fields["error"] and Failure(**fields["error"])
            fields["entries"] = [Entry(**entry) for entry in fields.get("entries", ())]
            fields["files"] = [
                File(
                    file["path"],
                    library.sandhost_result_file(pointer, index).copy(),
                    file["mime_type"],
                )
                for index, file in enumerate(fields["files"])
            ]
            fields["denials"] = [Denial(**each) for each in fields.get("denials", ())]
            self._result = Result(**fields)
        return self._check(self._result)


class Operation(_Handle):
    """Iterate over it for live output. Only one thread at a time may read."""

    def _await(self, event: int, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while True:
                left = _SLICE_MS if deadline is None else (deadline - time.monotonic()) * 1000
                if self._holds(event, int(min(max(left, 0), _SLICE_MS))):
                    return
                if left <= 0:
                    break
        except BaseException:
            self.cancel()
            raise
        raise TimeoutError("the operation is still running")

    def wait(self, timeout: float | None = None) -> Result:
        """TimeoutError leaves it running. Ctrl-C cancels it."""
        self._await(_native.FINISHED, timeout)
        return self._take_result()

    def read(self, timeout: float | None = None) -> Chunk | None:
        """The next piece of output, or None after the last."""
        self._await(_native.READABLE, timeout)
        return self._take_chunk()

    def write(self, data: Data) -> bool:
        """Waits for room. Returns False if no more input is wanted."""
        self._await(_native.WRITABLE, None)
        return self._give(data)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.read, None)

    def __enter__(self) -> "Operation":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._is_upload and not failure:
            self.close_input()
            self.wait()
        self.cancel()
        self._await(_native.FINISHED, None)


def _wake(waiters: list[asyncio.Event]) -> None:
    for waiter in waiters:
        waiter.set()


class AsyncOperation(_Handle):
    """As Operation. Cancelling a task in `wait` or `async for` cancels it; in `read`, does not."""

    async def _await(self, event: int) -> None:
        if self._holds(event):
            return
        fd = self._library.sandhost_operation_event_fd(self._pointer, event)
        if fd < 0:
            raise CapacityError("the process has too many open files; raise `ulimit -n`")
        loop = asyncio.get_running_loop()
        # A loop allows one reader for each fd, and several tasks may wait.
        waiters = self._waiters.setdefault(event, [])
        waiters.append(ready := asyncio.Event())
        try:
            loop.add_reader(fd, _wake, waiters)
            while not self._holds(event):
                ready.clear()
                await ready.wait()
        finally:
            waiters.remove(ready)
            if not waiters:
                loop.remove_reader(fd)

    async def _await_or_cancel(self, event: int) -> None:
        try:
            if event != _native.FINISHED:
                await asyncio.sleep(0)  # An endless stream must not starve the loop.
            await self._await(event)
        except BaseException:
            self.cancel()
            raise

    async def wait(self) -> Result:
        await self._await_or_cancel(_native.FINISHED)
        return self._take_result()

    async def read(self) -> Chunk | None:
        await self._await(_native.READABLE)
        return self._take_chunk()

    async def write(self, data: Data) -> bool:
        await self._await_or_cancel(_native.WRITABLE)
        return self._give(data)

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while True:
            await self._await_or_cancel(_native.READABLE)
            if (chunk := self._take_chunk()) is None:
                return
            yield chunk

    async def __aenter__(self) -> "AsyncOperation":
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if self._is_upload and not failure:
            self.close_input()
            await self.wait()
        self.cancel()
        await self._await(_native.FINISHED)

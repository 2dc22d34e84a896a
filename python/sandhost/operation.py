"""Handles to actions that are under way, for live output, input, signals and cancelling."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

from ._actions import as_bytes
from ._connection import Event, OperationImpl
from ._schema import Data
from .errors import require_started
from .results import Chunk, Result

if TYPE_CHECKING:
    from ._spans import ActionSpan

# A blocked call wakes this often, so that it notices Ctrl-C.
_SLICE_MS = 50


class _Owner(Protocol):
    """The host or the session that started an operation."""

    def _note_result(self, result: Result) -> None: ...


class _BaseOperation:
    """The calls that do not wait. Dropping an operation cancels it, unless it was detached."""

    def __init__(
        self,
        work: OperationImpl,
        owner: _Owner,
        check: Callable[[Result], Result] = require_started,
        span: "ActionSpan | None" = None,
    ) -> None:
        self._work = work
        self._span = span
        self._is_detached = False
        # This reference keeps the host or session from being collected, which would close it.
        self._owner = owner
        self._check = check
        self._result: Result | None = None
        # Leaving a `with` block completes an upload, and cancels anything else.
        self._is_upload = False

    def __del__(self) -> None:
        try:
            self._end_span("detached" if self._is_detached else "cancelled")
        finally:
            self._work.release()

    def __reduce__(self) -> str:
        raise TypeError("an operation cannot be copied or pickled")

    @property
    def done(self) -> bool:
        """Whether the action has ended."""
        return self._work.wait_for(Event.FINISHED, 0)

    def cancel(self) -> None:
        """Stops the action. A session's cell is interrupted, as by Ctrl-C."""
        self._work.cancel()

    def detach(self) -> None:
        """Lets the action go on when this object is gone."""
        self._is_detached = True
        self._work.detach()

    def signal(self, number: int) -> None:
        """Sends a signal to the code or command. `number` is Linux's number for the signal."""
        self._work.signal(number)

    def resize(self, columns: int, rows: int) -> None:
        """Changes the size of the command's terminal."""
        self._work.resize(columns, rows)

    def close_input(self) -> None:
        """Ends the streamed input."""
        self._work.close_input()

    def _take_chunk(self) -> Chunk | None:
        chunk = self._work.read()
        if chunk is None:
            self._take_result()
        return chunk

    def _send_input(self, data: Data) -> bool:
        return self._work.write(as_bytes(data, "the input"))

    def _end_span(self, unfinished_status: str = "cancelled") -> None:
        """Ends the span of an action whose result the caller may never take."""
        if not (self._span and self._span.is_open):
            return
        if not self.done:
            self._span.end_early(unfinished_status)
            return
        with contextlib.suppress(Exception):  # The span has it, and the caller did not ask for it.
            self._fetch_result()

    def _give_up(self) -> None:
        self.cancel()
        self._end_span()

    def _fetch_result(self) -> Result:
        try:
            result = self._work.result()
        except Exception as error:
            if self._span:
                self._span.end_with_exception(error)
            raise
        if self._span:
            self._span.end(result)
        return result

    def _take_result(self) -> Result:
        if self._result is None:
            self._result = self._fetch_result()
            self._owner._note_result(self._result)
        return self._check(self._result)


class Operation(_BaseOperation):
    """An action that is under way. Iterate over it for live output, one thread at a time."""

    def _await(self, event: Event, timeout: float | None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while True:
                left = _SLICE_MS if deadline is None else (deadline - time.monotonic()) * 1000
                if self._work.wait_for(event, int(min(max(left, 0), _SLICE_MS))):
                    return
                if left <= 0:
                    break
        except BaseException:
            self._give_up()
            raise
        raise TimeoutError("the operation is still running")

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the result. A TimeoutError leaves the action running, and Ctrl-C cancels it."""
        self._await(Event.FINISHED, timeout)
        return self._take_result()

    def read(self, timeout: float | None = None) -> Chunk | None:
        """Returns the next piece of output, or None after the last."""
        self._await(Event.READABLE, timeout)
        return self._take_chunk()

    def write(self, data: Data) -> bool:
        """Waits for room, and sends input. Returns False if no more input is wanted."""
        self._await(Event.WRITABLE, None)
        return self._send_input(data)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self.read, None)

    def __enter__(self) -> "Operation":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._is_upload and not failure:
            self.close_input()
            self.wait()
        self.cancel()
        self._await(Event.FINISHED, None)
        self._end_span()


class AsyncOperation(_BaseOperation):
    """An Operation for asyncio.

    Cancelling a task in `wait`, `write` or `async for` cancels the action. Cancelling one in
    `read` leaves the action running.
    """

    async def _await(self, event: Event) -> None:
        if self._work.wait_for(event, 0):
            return
        changed = asyncio.Event()
        with self._work.watch(event, changed):
            while not self._work.wait_for(event, 0):
                await changed.wait()
                changed.clear()

    async def _await_or_cancel(self, event: Event) -> None:
        try:
            if event != Event.FINISHED:
                await asyncio.sleep(0)  # An endless stream must not starve the loop.
            await self._await(event)
        except BaseException:
            self._give_up()
            raise

    async def wait(self) -> Result:
        """Waits for the action to end, and returns its result."""
        await self._await_or_cancel(Event.FINISHED)
        return self._take_result()

    async def read(self) -> Chunk | None:
        """Returns the next piece of output, or None after the last."""
        await self._await(Event.READABLE)
        return self._take_chunk()

    async def write(self, data: Data) -> bool:
        """Waits for room, and sends input. Returns False if no more input is wanted."""
        await self._await_or_cancel(Event.WRITABLE)
        return self._send_input(data)

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while True:
            await self._await_or_cancel(Event.READABLE)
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
        await self._await(Event.FINISHED)
        self._end_span()


Op = TypeVar("Op", Operation, AsyncOperation)

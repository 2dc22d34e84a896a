"""What the frameworks' adapters share: a sandbox that opens at its first use, and code mode."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from ._durable import RESTARTED
from ._generated import ErrorCode
from .aio import AsyncHost, AsyncSession
from .errors import SessionError, error_code_of
from .host import Host, Session
from .results import Result
from .tools import Tools, describe_tools

T = TypeVar("T")

RUN_CODE_TEXT = (
    "Run code in the sandbox's working folder. Variables, imports and files last between calls, as "
    "in a notebook. Returns what it prints, its last value, any plots as images, and the names of "
    "the files that it wrote. Long output is cut in the middle."
)
LANGUAGES_TEXT = (
    "python (the default), bash, javascript, typescript, r, c, cpp, go, rust or java. Code in c, "
    "cpp, go, rust or java is a whole program, and Java's class is Main"
)
_SHELL_EXIT_CODES: dict[ErrorCode | None, int] = {
    ErrorCode.NOT_FOUND: 127,
    ErrorCode.PERMISSION_DENIED: 126,
    ErrorCode.NOT_A_DIRECTORY: 126,
    ErrorCode.IS_A_DIRECTORY: 126,
    ErrorCode.IO_ERROR: 126,
    ErrorCode.TIMEOUT: 124,
}
_CODE_MODE = """\
The code can call the functions below, with no import. They run outside the sandbox. Use them in \
one program, with loops and conditions, and print only what you need. A call that fails raises \
ToolError. A function that is `async` can be gathered, and gives its result at once where no event \
loop is running.

```python
{}
```"""


def code_mode_text(tools: Tools) -> str:
    """Returns what tells a model of the tools that its code can call. It is empty for none."""
    stubs = describe_tools(tools)
    return _CODE_MODE.format(stubs) if stubs else ""


def exit_code_of(result: Result) -> int:
    """Returns a command's exit code as a shell would report it."""
    if result.exit_code is not None:
        return result.exit_code
    return _SHELL_EXIT_CODES.get(error_code_of(result), 137)


class OutputBuffer:
    """Collects streamed output. Beyond `limit` bytes, it keeps the beginning and the end."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._size = 0

    @property
    def is_cut(self) -> bool:
        return self._size > self._limit

    def add(self, data: bytes) -> None:
        self._kept += data
        self._size += len(data)
        # Dropping in large steps keeps the cost of a flood linear.
        if len(self._kept) > 2 * self._limit:
            self._drop_middle()

    def _drop_middle(self) -> None:
        start = self._limit // 2
        del self._kept[start : start + max(len(self._kept) - self._limit, 0)]

    def content(self) -> bytes:
        """Returns the output, with a note in place of what was dropped."""
        if not self.is_cut:
            return bytes(self._kept)
        self._drop_middle()
        note = f"\n[... {self._size - self._limit} bytes dropped ...]\n".encode()
        return bytes(self._kept[: self._limit // 2] + note + self._kept[self._limit // 2 :])


class _BaseSandbox:
    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._options = dict(options or {})
        self._notes: list[str] = []

    def take_notes(self) -> list[str]:
        """Returns what the model has yet to be told, such as that its sandbox was replaced."""
        notes, self._notes = self._notes, []
        return notes

    def _note_replacement(self) -> None:
        self._notes.append(RESTARTED.format("variables and files"))


class LazySandbox(_BaseSandbox):
    """A session that opens at its first use, and again if it has ended. It is thread-safe."""

    def __init__(self, host: Host, options: Mapping[str, Any] | None = None) -> None:
        """`options` are those of `host.session`."""
        super().__init__(options)
        self.host = host
        self._session: Session | None = None
        self._lock = threading.Lock()

    def _open(self, ended: Session | None = None) -> Session:
        with self._lock:
            if self._session is None or self._session is ended:
                self._session = self.host.session(**self._options)
                if ended:
                    self._note_replacement()
            return self._session

    def call(self, action: Callable[[Session], T]) -> T:
        """Applies `action` to the session. If the session had ended, it does so in a new one."""
        session = self._open()
        try:
            return action(session)
        except SessionError:
            return action(self._open(ended=session))

    async def call_async(self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        """Does as `call` does, for a framework that uses one sandbox with and without asyncio."""

        def borrow(session: Session) -> AsyncSession:
            # This object did not open the session, so dropping it closes nothing.
            return AsyncSession(self.host, session.id)  # type: ignore[arg-type]

        session = self._session or await asyncio.to_thread(self._open)
        try:
            return await action(borrow(session))
        except SessionError:
            return await action(borrow(await asyncio.to_thread(self._open, session)))

    def close(self) -> None:
        """Closes the session. A later call opens another."""
        with self._lock:
            session, self._session = self._session, None
        if session:
            session.close()


class AsyncLazySandbox(_BaseSandbox):
    """A LazySandbox for asyncio."""

    def __init__(self, host: AsyncHost, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        self.host = host
        self._session: AsyncSession | None = None
        self._lock = asyncio.Lock()

    async def _open(self, ended: AsyncSession | None = None) -> AsyncSession:
        async with self._lock:
            if self._session is None or self._session is ended:
                self._session = await self.host.session(**self._options)
                if ended:
                    self._note_replacement()
            return self._session

    async def call(self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        session = await self._open()
        try:
            return await action(session)
        except SessionError:
            return await action(await self._open(ended=session))

    async def close(self) -> None:
        async with self._lock:
            session, self._session = self._session, None
        if session:
            await session.close()

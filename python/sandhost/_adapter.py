"""What the frameworks' adapters share: a sandbox that opens at its first use, and code mode."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from ._durable import RESTARTED
from .aio import AsyncHost, AsyncSession
from .errors import SessionError
from .host import Host, Session
from .tools import Tools, describe_tools

T = TypeVar("T")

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

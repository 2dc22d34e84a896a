"""The asyncio interface."""

from __future__ import annotations

import asyncio
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from ._actions import Data, PathLike, command_fields
from ._base import BaseHost, BaseSession, warn_of_skipped
from .errors import require_ok
from .operation import AsyncOperation
from .results import BackendReport, Entry, Result

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._actions import CommandOptions, RunOptions, SessionOptions


class AsyncSession(BaseSession[AsyncOperation]):
    """As Session. Cancelling a task stops what it was waiting for."""

    _operation_type = AsyncOperation
    _opening: AsyncOperation | None = None

    async def _opened(self) -> Self:
        if opening := self._opening:
            self._opening = None
            await opening.wait()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._opened().__await__()

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs the next cell."""
        return await self._start("run", {**options, "code": code}).wait()

    async def command(
        self, command: str | Sequence[PathLike], **options: Unpack[CommandOptions]
    ) -> Result:
        """Runs a shell command, or a program with its arguments."""
        return await self._start("command", command_fields(command, options)).wait()

    async def read_file(self, path: PathLike) -> bytes:
        return require_ok(await self._start("read_file", {"path": path}).wait()).stdout_bytes

    async def write_file(self, path: PathLike, content: Data, *, mode: int | None = None) -> None:
        fields = {"path": path, "content": content, "mode": mode}
        require_ok(await self._start("write_file", fields).wait())

    async def list_files(self, path: PathLike = ".", *, recursive: bool = False) -> list[Entry]:
        fields = {"path": path, "recursive": recursive}
        return require_ok(await self._start("list_files", fields).wait()).entries

    async def save_workspace(self) -> bytes:
        """A tar archive. Anything skipped is named in a RuntimeWarning."""
        return warn_of_skipped(await self._start("save_workspace", {}).wait()).stdout_bytes

    async def restore_workspace(self, archive: Data) -> None:
        warn_of_skipped(await self._start("restore_workspace", {"archive": archive}).wait())

    async def forward_port(self, port: int) -> int:
        """Returns a port on this machine's 127.0.0.1 that leads to `port` in the sandbox."""
        return require_ok(await self._start("forward_port", {"port": port}).wait()).port

    async def close(self) -> None:
        if closing := self._start_closing():
            await closing.wait()

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncHost(BaseHost[AsyncOperation]):
    """As Host. It belongs to no one event loop."""

    _operation_type = AsyncOperation

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs code in a fresh sandbox. Raises only if it could not be started."""
        return await self._start("run", {**options, "code": code}).wait()

    def session(self, name: str | None = None, **options: Unpack[SessionOptions]) -> AsyncSession:
        """Opens a session: `await` it, or use it with `async with`."""
        session = AsyncSession(self, name)
        session._opening = session._start_opening(options)
        return session

    async def diagnose(self, backend: str | None = None) -> list[BackendReport]:
        """Tries one backend, or all, as `sandhost doctor` does."""
        return await asyncio.to_thread(self._connection.diagnose, backend)

    async def close(self) -> None:
        """Cancels everything, and waits until every sandbox is gone."""
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

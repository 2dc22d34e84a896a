"""AsyncHost and AsyncSession, the asyncio interface."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._actions import command_fields
from ._base import BaseHost, BaseSession, warn_of_skipped
from ._schema import Data, PathLike
from .errors import require_ok
from .operation import AsyncOperation
from .results import BackendReport, Entry, Load, Result, SessionInfo, Sweep
from .snapshots import AsyncSnapshot, SnapshotLike, id_of
from .tools import Tools
from .watching import AsyncWatch

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._generated import CommandOptions, RunOptions, SessionOptions


class AsyncSession(BaseSession[AsyncOperation]):
    """A Session for asyncio. Cancelling a task stops the action that it was waiting for."""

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
        """Returns the content of a file. Raises OSError as `open` would."""
        return warn_of_skipped(await self._start("read_file", {"path": path}).wait()).stdout_bytes

    async def write_file(self, path: PathLike, content: Data, *, mode: int | None = None) -> None:
        """Writes a file whole or not at all, and makes any missing folders."""
        fields = {"path": path, "content": content, "mode": mode}
        warn_of_skipped(await self._start("write_file", fields).wait())

    async def list_files(self, path: PathLike = ".", *, recursive: bool = False) -> list[Entry]:
        """Lists a folder. The path of each entry is relative to that folder."""
        fields = {"path": path, "recursive": recursive}
        return warn_of_skipped(await self._start("list_files", fields).wait()).entries

    async def stat(self, path: PathLike) -> Entry:
        """Describes a file, a folder, or a symlink itself."""
        return warn_of_skipped(await self._start("stat", {"path": path}).wait()).entries[0]

    async def make_dir(self, path: PathLike, *, mode: int | None = None) -> None:
        """Makes a folder and any missing parents. A folder that exists is left as it is."""
        warn_of_skipped(await self._start("make_dir", {"path": path, "mode": mode}).wait())

    async def move(self, path: PathLike, destination: PathLike) -> None:
        """Gives a file or a folder another path, in place of any file that has it."""
        warn_of_skipped(
            await self._start("move", {"path": path, "destination": destination}).wait()
        )

    async def remove(self, path: PathLike, *, recursive: bool = False) -> None:
        """Removes a file, a symlink or a folder, which must be empty unless `recursive`."""
        warn_of_skipped(await self._start("remove", {"path": path, "recursive": recursive}).wait())

    async def watch(self, path: PathLike = ".") -> AsyncWatch:
        """Reports each change below a folder from when this call returns."""
        return await AsyncWatch(self._start_watch(path))._started()

    async def save_workspace(self) -> bytes:
        """Returns the working folder as a tar archive. A RuntimeWarning names what was skipped."""
        return warn_of_skipped(await self._start("save_workspace", {}).wait()).stdout_bytes

    async def restore_workspace(self, archive: Data) -> None:
        """Unpacks an uncompressed tar archive over the working folder."""
        warn_of_skipped(await self._start("restore_workspace", {"archive": archive}).wait())

    async def forward_port(self, port: int) -> int:
        """Returns a port on this machine's 127.0.0.1 that leads to `port` in the sandbox."""
        return require_ok(await self._start("forward_port", {"port": port}).wait()).port

    async def sleep(self) -> None:
        """Saves the session and frees its sandbox. The next call wakes it."""
        warn_of_skipped(await self._start("sleep_session", {}).wait())

    async def snapshot(self, *, durable: bool = False) -> AsyncSnapshot:
        """Stores a copy of the session. It outlives the host if it, or the session, is durable."""
        return self._adopt_snapshot(AsyncSnapshot, await self._start_snapshot(durable).wait())

    async def rollback(self, snapshot: SnapshotLike) -> None:
        """Gives the session the files and variables of a snapshot."""
        warn_of_skipped(await self._start("rollback", {"snapshot": id_of(snapshot)}).wait())

    async def fork(self, count: int = 1) -> list[Self]:
        """Returns copies of the session, which share nothing with it and are not durable."""
        forking = self._start("fork_session", {"count": count}, check=require_ok)
        return self._adopt_children(await forking.wait())

    async def close(self) -> None:
        """Closes the session, and waits until its sandbox is gone.

        A durable session is saved, and any other ends. If the save fails, this raises StoreError,
        the session stays awake, and the call can be made again.
        """
        await self._finish(self._start_closing())

    async def delete(self) -> None:
        """Ends the session, durable or not, and removes it from the store."""
        await self._finish(self._start_deleting())

    async def _finish(self, ending: AsyncOperation | None) -> None:
        if ending:
            await ending.wait()
        for deleting in self._release_snapshots():
            await deleting.wait()

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncHost(BaseHost[AsyncOperation]):
    """A Host for asyncio. Any number of event loops may use the same one."""

    _operation_type = AsyncOperation

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs code in a fresh sandbox. Raises only if the code could not be started."""
        return await self._start("run", {**options, "code": code}).wait()

    def session(
        self,
        name: str | None = None,
        *,
        dir: PathLike | None = None,
        snapshot: SnapshotLike | None = None,
        tools: Tools | None = None,
        tool_limits: Mapping[str, float | str] | None = None,
        **options: Unpack[SessionOptions],
    ) -> AsyncSession:
        """Opens a session: `await` it, or use it with `async with`.

        With `durable`, the session outlives the host, and the same name attaches to it again. With
        `snapshot`, it starts from that snapshot.

        With `dir`, the session works on that folder of this machine. The folder goes in, and the
        changes come back after each call. docs/files.md has the rules.

        Every cell gets `tools`, beside its own. They belong to the object that this returns.
        """
        session = AsyncSession(self, name, dir)
        session._set_tools(tools, tool_limits)
        session._opening = session._start_opening(options, snapshot)
        return session

    async def sessions(self) -> list[SessionInfo]:
        """Lists the sessions, awake or asleep. An admin gets every client's."""
        return (await self._start_listing(snapshots=False).wait()).sessions

    async def snapshots(self) -> list[SessionInfo]:
        """Lists the snapshots. The `name` of each is its id."""
        return (await self._start_listing(snapshots=True).wait()).sessions

    async def delete_session(self, name: str, client: str | None = None) -> None:
        """Ends a session and removes it from the store. An admin may name another `client`."""
        await self._start_deleting_session(name, client).wait()

    async def delete_snapshot(self, snapshot: SnapshotLike, client: str | None = None) -> None:
        """Removes a snapshot from the store. An admin may name another `client`."""
        await self._start_deleting_snapshot(snapshot, client).wait()

    async def diagnose(self, backend: str | None = None) -> list[BackendReport]:
        """Tries one backend, or all, as `sandhost doctor` does."""
        return await asyncio.to_thread(self._connection.diagnose, backend)

    async def backends(self) -> list[str]:
        """Returns the names of all backends or, for a client, of those that it may use."""
        return await asyncio.to_thread(self._connection.backends)

    async def reload(self) -> None:
        """Reads the config again, for later actions. After a ConfigError, nothing has changed."""
        await asyncio.to_thread(self._as_owner("reload").host.reload)

    async def load(self) -> Load:
        """Returns how busy the host is at this moment."""
        return await asyncio.to_thread(self._as_owner("load").host.load)

    async def collect_garbage(
        self, backend: str | None = None, *, dry_run: bool = False
    ) -> list[Sweep]:
        """Removes what dead hosts have left, as `sandhost gc` does. Check each `problem`."""
        host = self._as_owner("collect_garbage").host
        return await asyncio.to_thread(host.collect_garbage, backend, dry_run)

    async def close(self) -> None:
        """Cancels everything, saves the durable sessions, and waits until every sandbox is gone.

        A view closes only the sessions that it has opened, and leaves the host open.
        """
        async with contextlib.AsyncExitStack() as closing:
            for session in self._sessions_to_close():
                closing.push_async_callback(session.close)
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

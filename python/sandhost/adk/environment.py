"""The ADK environment, which gives ADK's tools a shell and files in a sandbox."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from google.adk.environment import BaseEnvironment, EnvironmentScope, ExecutionResult

from .._base import Config
from .._schema import PathLike
from ..aio import AsyncHost, AsyncSession
from ..errors import SessionError

if TYPE_CHECKING:
    from google.adk.agents.context import Context

T = TypeVar("T")
_RESTARTED = "Note: the earlier sandbox has ended, so this ran in a new one, without its files.\n"


class SandhostEnvironment(BaseEnvironment):
    """A shell and files for ADK's tools, in one sandbox for each session unless `scope` says more.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`.
    """

    def __init__(
        self,
        *,
        config: Config = None,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        env_vars: Mapping[str, str] | None = None,
        scope: EnvironmentScope = EnvironmentScope.SESSION,
    ) -> None:
        self._settings: dict[str, Any] = {
            "config": config,
            "backend": backend,
            "options": options,
            "policy": policy,
        }
        self._env = env_vars
        self._scope = scope
        self._open()

    def _open(self) -> None:
        self._host = AsyncHost(**self._settings)
        self._sessions: dict[tuple[str, ...], AsyncSession] = {}
        # `initialize` has replaced the sandbox of these keys, and the model has yet to be told.
        self._restarted: set[tuple[str, ...]] = set()
        self._working_dir: Path | None = None
        self._is_initialized = False

    # Deploying an agent copies and pickles it. The copy has its own host, and no sandboxes.
    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_host": None, "_sessions": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @property
    def scope(self) -> EnvironmentScope:
        return self._scope

    @property
    def working_dir(self) -> Path | None:
        return self._working_dir

    def _key(self, ctx: Context | None) -> tuple[str, ...]:
        if ctx is None or self._scope is EnvironmentScope.SHARED:
            return ()
        user = (ctx.session.app_name, ctx.session.user_id)
        return user if self._scope is EnvironmentScope.USER else (*user, ctx.session.id)

    async def _session(self, ctx: Context | None) -> AsyncSession:
        key = self._key(ctx)
        if key not in self._sessions:
            self._sessions.setdefault(key, await self._host.session())
        session = self._sessions[key]
        self._working_dir = self._working_dir or Path(session.workspace)
        self._is_initialized = True
        return session

    async def _use(self, ctx: Context | None, work: Callable[[AsyncSession], Awaitable[T]]) -> T:
        """Calls `work` with the context's session. If it has ended, the next call gets another."""
        try:
            return await work(await self._session(ctx))
        except SessionError:
            self._sessions.pop(self._key(ctx), None)
            raise
        except FileNotFoundError as error:
            if self._key(ctx) in self._restarted:
                raise FileNotFoundError(error.errno, f"{error.strerror}. {_RESTARTED}") from None
            raise

    def _relative(self, path: PathLike) -> PurePosixPath:
        # Not every backend gives each sandbox the same path.
        asked = PurePosixPath(path)
        root = self._working_dir
        return asked.relative_to(root) if root and asked.is_relative_to(root) else asked

    async def initialize(self, *, ctx: Context | None = None) -> None:
        """Replaces a sandbox that has expired, as ADK asks."""
        try:
            await self._use(ctx, lambda session: session.command(["true"]))
        except SessionError:
            self._restarted.add(self._key(ctx))
            await self._session(ctx)

    async def release(self, ctx: Context) -> None:
        if (key := self._key(ctx)) and (session := self._sessions.pop(key, None)):
            await session.close()

    async def close(self) -> None:
        """Closes the shared sandbox. A user's or a session's stays for its next run, or expires."""
        if session := self._sessions.pop((), None):
            await session.close()
        self._is_initialized = False

    async def execute(
        self, command: str, *, timeout: float | None = None, ctx: Context | None = None
    ) -> ExecutionResult:
        async def run(session: AsyncSession) -> ExecutionResult:
            process = session.spawn(
                command, stream_output=False, keeps_session=True, env=self._env, timeout=timeout
            )
            process.close_input()
            result = await process.wait()
            note = _RESTARTED if self._key(ctx) in self._restarted else ""
            self._restarted.discard(self._key(ctx))
            return ExecutionResult(
                exit_code=-1 if result.exit_code is None else result.exit_code,
                stdout=result.stdout,
                stderr=note + result.stderr + (result.failure_text if result.error else ""),
                timed_out=result.status == "timeout",
            )

        return await self._use(ctx, run)

    async def read_file(self, path: PathLike, *, ctx: Context | None = None) -> bytes:
        return await self._use(ctx, lambda session: session.read_file(self._relative(path)))

    async def read_file_stream(
        self, path: PathLike, *, ctx: Context | None = None
    ) -> AsyncGenerator[bytes, None]:
        session = await self._session(ctx)
        async with session.start_read(self._relative(path)) as reading:
            async for chunk in reading:
                yield chunk.data

    async def write_file(
        self, path: PathLike, content: str | bytes, *, ctx: Context | None = None
    ) -> None:
        await self._use(ctx, lambda session: session.write_file(self._relative(path), content))

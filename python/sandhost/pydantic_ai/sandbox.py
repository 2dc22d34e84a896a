"""The durable session behind a workspace, which is made at its first use and never replaced."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic_ai.workspaces import WorkspaceError, WorkspaceRef, WorkspaceUnavailableError

from .._durable import NOT_DURABLE
from .._generated import ErrorCode
from ..aio import AsyncHost, AsyncSession
from ..errors import SandhostError, SessionError, StoreError

T = TypeVar("T")

PROVIDER = "sandhost"
# A ref can come from a user's message history, so it must not reach a session of any other kind.
# A replica of a server adds its address to the name.
_SESSION_NAME = re.compile(r"pydantic-ai-[0-9a-f]{32}(@\S+)?")
_log = logging.getLogger("sandhost")


def session_name(ref: WorkspaceRef) -> str:
    """Returns the name of a workspace's session. Raises ValueError for a ref of any other kind."""
    if ref.provider != PROVIDER or not _SESSION_NAME.fullmatch(ref.id):
        raise ValueError(f"{ref!r:.200} does not name a workspace that SandhostWorkspace has made")
    return ref.id


class WorkspaceSandbox:
    """Has the `call` and `take_notes` of an AsyncLazySandbox, but leaves its session open."""

    def __init__(
        self, host: AsyncHost, options: Mapping[str, Any], ref: WorkspaceRef | None
    ) -> None:
        self.host, self.options, self.ref = host, options, ref
        # Opening a session by name would make one that is gone, while any other action only wakes it.
        self._session = AsyncSession(host, session_name(ref)) if ref else None
        self._opening: asyncio.Future[AsyncSession] | None = None
        self._notes: list[str] = []

    async def _open(self) -> AsyncSession:
        name = f"pydantic-ai-{secrets.token_hex(16)}"
        try:
            try:
                session = await self.host.session(name, durable=True, **self.options)
            except StoreError as error:
                _log.warning("%s: %s", NOT_DURABLE, error)
                self._notes.append(NOT_DURABLE)
                session = await self.host.session(name, **self.options)
        finally:
            self._opening = None
        session.detach()
        self._session, self.ref = session, WorkspaceRef(provider=PROVIDER, id=session.id)
        return session

    async def _opened(self) -> AsyncSession:
        if self._session:
            return self._session
        # The opening has a task of its own, so that a cancelled caller does not lose the ref.
        self._opening = self._opening or asyncio.ensure_future(self._open())
        return await asyncio.shield(self._opening)

    async def call(self, action: Callable[[AsyncSession], Awaitable[T]]) -> T:
        """Applies `action` to the session. Raises WorkspaceUnavailableError if that is gone."""
        session = await self._opened()
        try:
            return await action(session)
        except SandhostError as error:
            if error.name == ErrorCode.SESSION_LOST and await self._wakes(session):
                message = f"{error}; the workspace is back as it was last saved"
                raise WorkspaceError(message) from error
            if isinstance(error, SessionError) or error.name == ErrorCode.HOST_CLOSED:
                raise WorkspaceUnavailableError(
                    f"the workspace is gone ({error}); run with workspace='new' to get another"
                ) from error
            raise

    async def _wakes(self, session: AsyncSession) -> bool:
        """Returns whether a session outlasts the loss of its sandbox, as a durable one does."""
        try:
            result = await session.start_action({"action": "stat", "path": "."}).wait()
        except SessionError:
            return False
        self.note(result.warnings)
        return result.ok

    def note(self, warnings: list[str]) -> None:
        """Logs a result's warnings, for which the framework's results have no place."""
        for warning in warnings:
            if warning not in self._notes:
                _log.warning("%s", warning)
                self._notes.append(warning)

    def take_notes(self) -> list[str]:
        """Returns what the model has yet to be told, such as what a wake has left out."""
        notes, self._notes = self._notes, []
        return notes

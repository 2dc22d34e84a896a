"""The capability that gives each conversation a sandbox as its workspace."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import Authority
from pydantic_ai.workspaces import AuthorityWorkspace, Workspace, WorkspaceBackend, WorkspaceRef

from .._base import Config
from .._schema import PathLike
from ..aio import AsyncHost
from ..errors import SessionError
from .backend import SandhostWorkspaceBackend
from .sandbox import PROVIDER, WorkspaceSandbox, session_name


@dataclass(init=False)
class SandhostWorkspace(AbstractCapability[Any]):
    """Supplies `ctx.workspace`. A run that continues a message history gets that history's sandbox.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`. `image`, `limits` and
    `env` are as for a session, and apply to new sandboxes. `authority` is that of the files, as
    for Pydantic AI's own workspaces.
    """

    _host: AsyncHost = field(repr=False)
    _session_options: Mapping[str, Any] = field(repr=False)
    authority: Authority | Mapping[str, Authority]  # type: ignore[assignment]

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        image: str | None = None,
        limits: Mapping[str, float | str] | None = None,
        env: Mapping[str, str] | None = None,
        authority: Authority | Mapping[str, Authority] = "operator",
    ) -> None:
        self.authority = authority
        self._host = AsyncHost(config, backend=backend, options=options, policy=policy)
        self._session_options = {"image": image, "limits": limits, "env": env}

    def backend(self, ref: WorkspaceRef | None = None) -> SandhostWorkspaceBackend:
        """Returns the backend for `ref`, or one that makes a new sandbox at its first use."""
        return SandhostWorkspaceBackend(WorkspaceSandbox(self._host, self._session_options, ref))

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> WorkspaceBackend | None:
        if ref and ref.provider != PROVIDER:
            return None
        if self.authority == "operator":
            return self.backend(ref)
        return AuthorityWorkspace(Workspace(self.backend(ref)), authority=self.authority)

    async def destroy(self, ref: WorkspaceRef) -> None:
        """Ends a workspace and removes it from the store. One that is already gone is no error."""
        with contextlib.suppress(SessionError):
            await self._host.delete_session(session_name(ref))

    async def aclose(self) -> None:
        """Saves every workspace, and frees its sandbox. The process's exit does that too."""
        await self._host.close()

"""The capability with which a model writes one program that calls the agent's tools."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ToolSearch
from pydantic_ai.tools import ToolSelector
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.workspaces import AuthorityWorkspace
from pydantic_ai.workspaces.workspace import workspace_layers

from .._adapter import AsyncLazySandbox
from .._base import Config
from .._schema import PathLike, Time
from ..aio import AsyncHost
from ..rendering.report import MAX_CHARS, MAX_IMAGES, check_max_chars
from .backend import SandhostWorkspaceBackend
from .calls import waiting_workspaces
from .sandbox import WorkspaceSandbox
from .toolset import CodeModeToolset, Settings


@dataclass(init=False)
class SandhostCodeMode(AbstractCapability[Any]):
    """Offers the model the tool `run_code`, whose Python can call the agent's other tools.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`. With none of them, code
    runs in the run's workspace if that is sandhost's. Otherwise each run has a sandbox of its own.

    `tools` selects the tools that become functions, and the model calls the rest directly. A tool
    that needs approval becomes one only with `inline_approval`. `timeout` limits one call of
    `run_code`, less its waits for tools, and `tool_limits` is as for a cell.
    """

    _settings: Settings = field(repr=False)
    _has_own_host: bool = field(repr=False)
    _host: AsyncHost | None = field(repr=False)

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        tools: ToolSelector[Any] = "all",
        inline_approval: bool = False,
        timeout: Time | None = None,
        tool_limits: Mapping[str, float | str] | None = None,
        max_output_chars: int = MAX_CHARS,
        max_images: int = MAX_IMAGES,
    ) -> None:
        _check_selector(tools)
        self._settings = Settings(
            tools,
            inline_approval,
            timeout,
            tool_limits,
            check_max_chars(max_output_chars),
            max_images,
        )
        self._has_own_host = any(each is not None for each in (config, backend, options, policy))
        self._host = None
        if self._has_own_host:
            self._host = AsyncHost(config, backend=backend, options=options, policy=policy)

    def _choose_sandbox(self, ctx: RunContext[Any]) -> AsyncLazySandbox | WorkspaceSandbox:
        backend = ctx.workspace.backend
        if self._has_own_host or not isinstance(backend, SandhostWorkspaceBackend):
            self._host = self._host or AsyncHost()
            return AsyncLazySandbox(self._host)
        sandbox = backend._sandbox
        # A cell would get round the rules of any other wrapper, such as ReadOnlyWorkspace.
        has_rules = set(workspace_layers(ctx.workspace)[:-1]) - {AuthorityWorkspace}
        # Cells take turns, so a delegate's would wait for ever behind the one that started it.
        is_busy = sandbox.ref and sandbox.ref in waiting_workspaces.get()
        return AsyncLazySandbox(sandbox.host, sandbox.options) if has_rules or is_busy else sandbox

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return CodeModeToolset(toolset, self._settings, self._choose_sandbox)

    def get_ordering(self) -> CapabilityOrdering:
        # Calls from code must pass through every other capability's wrapper.
        return CapabilityOrdering(position="outermost", wraps=[ToolSearch])

    @property
    def _moves_tools_behind_its_own(self) -> bool:
        # The framework would otherwise take each tool that becomes a function to be withdrawn.
        return True

    def durable_unsupported_reason(self, spec: object) -> str:
        return "a running program cannot be replayed"

    async def aclose(self) -> None:
        """Closes the host, unless that is the workspace's. The process's exit does that too."""
        if self._host:
            await self._host.close()


def _check_selector(tools: ToolSelector[Any]) -> None:
    if isinstance(tools, str):
        is_valid = tools == "all"
    else:
        is_valid = callable(tools) or all(isinstance(name, str) for name in tools)
    if not is_valid:
        raise ValueError(
            "`tools` selects among the agent's own tools, so give 'all', a list of their names, a "
            "dict of their metadata, or a function of the context and a tool's definition"
        )

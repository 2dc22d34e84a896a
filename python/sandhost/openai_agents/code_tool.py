"""The `run_code` tool for a plain Agent, which has no sandbox session of the SDK's."""

import asyncio
import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from agents import RunContextWrapper

from .._actions import bad_request
from .._adapter import RUN_CODE_TEXT
from .._base import Config
from .._generated import RunOptions
from .._schema import PathLike
from ..aio import AsyncHost, AsyncSession
from ..rendering import MAX_IMAGES, Rendering, render
from ..rendering.report import MAX_CHARS, check_max_chars
from .run_code import CodeMode, RunCodeTool
from .tool_calls import OnApproval
from .toolsets import ToolSource

FindSession = Callable[[RunContextWrapper[Any]], AsyncSession | Awaitable[AsyncSession]]

_SCRIPT_DESCRIPTION = (
    "Run a script in a new sandbox. No variables or files last between calls. Returns what it "
    "prints, and any plots as images. Long output is cut in the middle."
)
_FILES_NOT_KEPT = "the files that the code wrote were not kept"


class SandhostCodeTool(RunCodeTool):
    """Gives any agent the tool `run_code`. Each call runs in a fresh sandbox, or in `session`.

    The code can call `tools`, which are functions, FunctionTools and MCP servers. If a call needs
    approval, `on_approval` decides, as it does for the SDK's ShellTool. Without that, the call
    fails. `tool_limits` is as for `sandhost.Host.run`.

    `session` is an AsyncSession, or a function that finds one from the run's context. Otherwise
    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`. `fields` are those of a
    FunctionTool, such as `name` and `needs_approval`.
    """

    def __init__(
        self,
        config: Config = None,
        *,
        tools: Iterable[ToolSource] = (),
        tool_limits: Mapping[str, float | str] | None = None,
        on_approval: OnApproval | None = None,
        session: AsyncSession | FindSession | None = None,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        max_output_chars: int = MAX_CHARS,
        max_images: int = MAX_IMAGES,
        **fields: Any,
    ) -> None:
        if not (session is None or isinstance(session, AsyncSession) or callable(session)):
            raise bad_request(
                "`session` must come from an AsyncHost, or be a function that finds one"
            )
        if session and any(each is not None for each in (config, backend, options, policy)):
            raise bad_request("a session has a host already, so give it the config and the options")
        if max_images < 0:
            raise bad_request("`max_images` cannot be negative")
        self._max_chars, self._max_images = check_max_chars(max_output_chars), max_images
        description = RUN_CODE_TEXT if session else _SCRIPT_DESCRIPTION
        mode = CodeMode.of(tools, tool_limits, on_approval)
        super().__init__(fields.pop("description", description), self._run_code, mode, **fields)
        self._place = session or AsyncHost(config, backend=backend, options=options, policy=policy)

    async def _find_place(self, context: RunContextWrapper[Any]) -> AsyncHost | AsyncSession:
        if isinstance(self._place, AsyncHost):
            return self._place
        found: object = self._place(context) if callable(self._place) else self._place
        if inspect.iscoroutine(found) or asyncio.isfuture(found):
            found = await found
        if not isinstance(found, AsyncSession):
            raise TypeError(f"`session` must give an AsyncSession, not a {type(found).__name__}")
        # This waits until the session is open.
        return await found

    async def _run_code(self, context: Any, code: str, options: RunOptions) -> Rendering:
        place = await self._find_place(context)
        result = await place.run(code, **options)
        notes = []
        if isinstance(place, AsyncHost) and result.files:
            result, notes = dataclasses.replace(result, files=[]), [_FILES_NOT_KEPT]
        return await asyncio.to_thread(
            render, result, notes=notes, max_chars=self._max_chars, max_images=self._max_images
        )

    async def aclose(self) -> None:
        """Closes the tool's own host, if it has one. The process's exit does that too."""
        if isinstance(self._place, AsyncHost):
            await self._place.close()

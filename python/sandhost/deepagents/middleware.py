"""SandhostCodeMiddleware, which gives an agent the tool `run_code`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.types import Command
from pydantic import BaseModel, Field

from .._actions import bad_request
from .._adapter import LANGUAGES_TEXT, RUN_CODE_TEXT, code_mode_text
from ..errors import RequestError
from ..rendering import MAX_IMAGES, render
from ..results import Result
from .host_tools import Cell, LangChainTools, named_tools, offer
from .sandbox import SandhostSandbox

Answer = ToolMessage | Command[Any]
Content = str | list[dict[str, str]]

# A run has at most this many calls under way.
_MAX_CALLS_AT_ONCE = 64
# A tool sees the context in which its run was started, and so finds its own cell here.
_cell: ContextVar[Cell] = ContextVar("cell")


async def _call_from_cell(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    return await _cell.get().call(tool, arguments)


@contextlib.contextmanager
def _telling_of_bad_arguments() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise ToolException(f"The code was not run: {error}") from None


class _Arguments(BaseModel):
    code: str
    language: str | None = Field(default=None, description=LANGUAGES_TEXT)
    timeout: float | None = Field(default=None, description="In seconds")


class SandhostCodeMiddleware(AgentMiddleware):
    """Adds `run_code`, which runs cells in the sandbox. Their code can call `tools`.

    Those calls pass through the `wrap_tool_call` of each middleware that is listed after this one.
    """

    def __init__(
        self,
        sandbox: SandhostSandbox,
        tools: LangChainTools = (),
        *,
        tool_limits: Mapping[str, float | str] | None = None,
        max_images: int = MAX_IMAGES,
    ) -> None:
        """Set `max_images` to 0 for a model that takes none."""
        if not isinstance(sandbox, SandhostSandbox):
            raise bad_request(f"`sandbox` must be a SandhostSandbox, not {type(sandbox).__name__}")
        self._backend = sandbox
        offered = [offer(name, tool, _call_from_cell) for name, tool in named_tools(tools)]
        self._tool_options = {"tools": offered, "tool_limits": tool_limits}
        self._max_images = max_images
        self.tools = [
            StructuredTool(
                name="run_code",
                description=f"{RUN_CODE_TEXT}\n\n{code_mode_text(offered)}".rstrip(),
                args_schema=_Arguments,
                func=self._run_code,
                coroutine=self._run_code_async,
                handle_tool_error=True,
            )
        ]

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]
    ) -> Answer:
        threads = ThreadPoolExecutor(_MAX_CALLS_AT_ONCE, "sandhost-tool")
        token = _cell.set(Cell(request, handler, threads))
        try:
            return handler(request)
        finally:
            _cell.reset(token)
            threads.shutdown(wait=False, cancel_futures=True)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        token = _cell.set(Cell(request, handler))
        try:
            return await handler(request)
        finally:
            _cell.reset(token)

    def _run_code(self, code: str, **given: Any) -> Content:
        options: Any = {**given, **self._tool_options}
        with _telling_of_bad_arguments():
            result = self._backend._sandbox.call(lambda session: session.run(code, **options))
        return self._content(result)

    async def _run_code_async(self, code: str, **given: Any) -> Content:
        options: Any = {**given, **self._tool_options}
        with _telling_of_bad_arguments():
            result = await self._backend._sandbox.call_async(lambda each: each.run(code, **options))
        return await asyncio.to_thread(self._content, result)

    def _content(self, result: Result) -> Content:
        shown = render(
            result,
            notes=self._backend._sandbox.take_notes(),
            max_chars=self._backend.max_output_chars,
            max_images=self._max_images,
        )
        if not shown.images:
            return shown.text or "(no output)"
        images = [
            {"type": "image", "base64": image.base64, "mime_type": image.mime_type}
            for image in shown.images
        ]
        return [{"type": "text", "text": shown.text}, *images] if shown.text else images

"""The tool `run_code`, which runs cells in a sample's sandbox."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from inspect_ai.model import ContentImage, ContentText
from inspect_ai.tool import (
    Tool,
    ToolCall,
    ToolCallContent,
    ToolCallView,
    ToolDef,
    ToolError,
    ToolResult,
    tool,
)
from inspect_ai.util import sandbox as find_sandbox

from .._actions import bad_request
from .._adapter import LANGUAGES_TEXT, RUN_CODE_TEXT, code_mode_text
from .._schema import Time
from ..errors import RequestError
from ..rendering import MAX_CHARS, MAX_IMAGES, render
from ..rendering.report import check_max_chars
from .environment import SandhostSandboxEnvironment, as_unavailable
from .host_tools import Cell, InspectTools, named_tools, offer

# A tool sees the context in which its run was started, and so finds its own cell here.
_cell: ContextVar[Cell] = ContextVar("cell")


async def _call_from_cell(definition: ToolDef, arguments: dict[str, Any]) -> Any:
    return await _cell.get().call(definition, arguments)


def _view(call: ToolCall) -> ToolCallView:
    """Shows the code as it is, to an approver and in the log."""
    title = f"run_code: {call.arguments.get('language') or 'python'}"
    return ToolCallView(call=ToolCallContent(title=title, format="text", content="{{code}}"))


def _environment() -> SandhostSandboxEnvironment:
    try:
        return find_sandbox().as_type(SandhostSandboxEnvironment)
    except TypeError:
        raise bad_request('`run_code` needs a task with sandbox="sandhost"') from None


@tool
def run_code(
    tools: InspectTools = (),
    *,
    timeout: Time | None = None,
    tool_limits: Mapping[str, float | str] | None = None,
    max_output_chars: int = MAX_CHARS,
    max_images: int = MAX_IMAGES,
) -> Tool:
    """Returns a tool that runs cells in the sample's sandbox. Their code can call `tools`.

    `timeout` overrides the config's. Set `max_images` to 0 for a model that takes none.
    """
    check_max_chars(max_output_chars)
    offered = [offer(name, each, _call_from_cell) for name, each in named_tools(tools)]

    async def execute(code: str, language: str = "python") -> ToolResult:
        session, cell = _environment().session, Cell(code)
        token = _cell.set(cell)
        with cell.scope, as_unavailable():
            try:
                result = await session.run(
                    code, language=language, timeout=timeout, tools=offered, tool_limits=tool_limits
                )
            except RequestError as error:
                raise ToolError(f"The code was not run: {error}") from None
            finally:
                _cell.reset(token)
        if cell.fatal_error:
            raise cell.fatal_error
        shown = await asyncio.to_thread(
            render, result, max_chars=max_output_chars, max_images=max_images
        )
        if not shown.images:
            return shown.text or "(no output)"
        images = (ContentImage(image=image.data_url) for image in shown.images)
        return [*([ContentText(text=shown.text)] if shown.text else []), *images]

    return ToolDef(
        execute,
        name="run_code",
        description=f"{RUN_CODE_TEXT}\n\n{code_mode_text(offered)}".rstrip(),
        parameters={"code": "The code to run", "language": LANGUAGES_TEXT},
        viewer=_view,
        # The renderer has cut the text already, and has kept the error in it.
        max_output=0,
    ).as_tool()

"""The toolset of one run, which puts the agent's tools behind `run_code`."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import anyio
from pydantic import Field, TypeAdapter
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import BinaryImage, ModelResponse, ToolReturn, ToolReturnPart
from pydantic_ai.tools import ToolSelector, ToolUIVisibility, matches_tool_selector
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from typing_extensions import TypedDict

from .._adapter import AsyncLazySandbox, code_mode_text
from .._durable import RESTARTED
from .._framework_tools import never_called
from .._schema import Time
from ..rendering import Rendering, render
from ..results import Result
from ..tools import Tools
from .calls import CellCalls
from .functions import as_functions, suits_code
from .sandbox import WorkspaceSandbox

_NAME = "run_code"
_DESCRIPTION = (
    "Run Python in a sandbox. This is CPython, so any installed package can be imported, and "
    "top-level `await` works. Variables, imports and files last between calls, as in a notebook. "
    "Returns what the code prints, its last value, any plots as images, and the names of the files "
    "that it wrote. Long output is cut in the middle."
)
# Code that fails uses up no retries, so these are only for calls with no valid `code`.
_MAX_RETRIES = 3


class _Arguments(TypedDict):
    code: Annotated[str, Field(description="The Python code to run")]


_ARGUMENTS = TypeAdapter(_Arguments)


@dataclass(frozen=True)
class Settings:
    """What SandhostCodeMode was given."""

    tools: ToolSelector[Any]
    inline_approval: bool
    timeout: Time | None
    tool_limits: Mapping[str, float | str] | None
    max_output_chars: int
    max_images: int


@dataclass
class _RunState:
    """What lasts while the framework copies the toolset from step to step."""

    sandbox: AsyncLazySandbox | WorkspaceSandbox | None = None
    # Code has called these tools, and was told that the model must call them itself.
    deferred: set[str] = field(default_factory=set)


@dataclass(kw_only=True)
class _RunCode(ToolsetTool[Any]):
    """The tool `run_code`, with the tools of its step, and those of them that code may call."""

    step_tools: dict[str, ToolsetTool[Any]]
    functions: list[ToolsetTool[Any]]


def _strictest_visibility(tools: list[ToolsetTool[Any]]) -> ToolUIVisibility | None:
    """Returns what a UI may show of `run_code`, whose output can have any of these tools' results."""
    found = {tool.tool_def.ui_visibility for tool in tools}
    return "private" if "private" in found else "redacted" if "redacted" in found else None


def _called_by_model(ctx: RunContext[Any]) -> set[str]:
    responses = (message for message in ctx.messages if isinstance(message, ModelResponse))
    return {call.tool_name for response in responses for call in response.tool_calls}


def _has_run_code(ctx: RunContext[Any]) -> bool:
    parts = (part for message in ctx.messages for part in message.parts)
    results = (part for part in parts if isinstance(part, ToolReturnPart))
    return any(
        part.tool_name == _NAME and part.outcome in ("success", "failed") for part in results
    )


@dataclass
class CodeModeToolset(WrapperToolset[Any]):
    """Offers `run_code`, and those of the wrapped tools that code cannot call."""

    settings: Settings
    choose_sandbox: Callable[[RunContext[Any]], AsyncLazySandbox | WorkspaceSandbox]
    state: _RunState = field(default_factory=_RunState)

    async def __aexit__(self, *failure: Any) -> bool | None:
        try:
            return await super().__aexit__(*failure)
        finally:
            if isinstance(self.state.sandbox, AsyncLazySandbox):
                with anyio.CancelScope(shield=True):
                    await self.state.sandbox.close()

    async def _is_function(self, definition: ToolDefinition, ctx: RunContext[Any]) -> bool:
        return (
            (self.settings.inline_approval or not definition.defer)
            and suits_code(definition, ctx)
            and await matches_tool_selector(self.settings.tools, ctx, definition)
        )

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        if _NAME in tools:
            raise UserError(
                f"the agent already has a tool named {_NAME!r}; rename it, or give the agent only "
                "one capability for code mode"
            )
        functions = [t for t in tools.values() if await self._is_function(t.tool_def, ctx)]
        # A run that resumes with an approval knows only from its history which tool was deferred.
        direct = self.state.deferred | _called_by_model(ctx)
        hidden = {each.tool_def.name for each in functions} - direct
        stubs = code_mode_text(as_functions(functions, never_called))
        run_code = _RunCode(
            toolset=self,
            tool_def=ToolDefinition(
                name=_NAME,
                description=f"{_DESCRIPTION}\n\n{stubs}".rstrip(),
                parameters_json_schema=_ARGUMENTS.json_schema(),
                metadata={"code_arg_name": "code", "code_arg_language": "python"},
                sequential=True,
                capability_id=ctx.attributed_capability_id,
                ui_visibility=_strictest_visibility(functions),
            ),
            max_retries=_MAX_RETRIES,
            args_validator=_ARGUMENTS.validator,  # type: ignore[arg-type]
            step_tools=tools,
            functions=functions,
        )
        return {_NAME: run_code} | {n: tool for n, tool in tools.items() if n not in hidden}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _RunCode):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        calls = CellCalls(ctx, self.wrapped, tool.step_tools)
        functions = as_functions(tool.functions, calls.call)
        result, shown = await calls.serve(self._run_cell(tool_args["code"], functions, ctx))
        self.state.deferred |= calls.deferred
        text = shown.text or "(no output)"
        # A failed call can hold only text.
        if not (result.ok or shown.images or calls.content or calls.revealed):
            raise ToolFailed(text)
        images = [BinaryImage(image.content, media_type=image.mime_type) for image in shown.images]
        return ToolReturn(
            [text, *images] if images else text, content=calls.content, tools=calls.revealed or None
        )

    async def _run_cell(
        self, code: str, functions: Tools, ctx: RunContext[Any]
    ) -> tuple[Result, Rendering]:
        settings, notes = self.settings, []
        if not (sandbox := self.state.sandbox):
            sandbox = self.state.sandbox = self.choose_sandbox(ctx)
            if isinstance(sandbox, AsyncLazySandbox) and _has_run_code(ctx):
                notes.append(RESTARTED.format("variables and files"))
        result = await sandbox.call(
            lambda session: session.run(
                code,
                language="python",
                timeout=settings.timeout,
                tools=functions,
                tool_limits=settings.tool_limits,
            )
        )
        return result, await asyncio.to_thread(
            render,
            result,
            notes=notes + sandbox.take_notes(),
            max_chars=settings.max_output_chars,
            max_images=settings.max_images,
        )

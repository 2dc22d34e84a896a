"""The `run_code` tool, whose code can call the agent's other tools."""

from __future__ import annotations

import copy
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agents import AgentBase, FunctionTool, RunContextWrapper, Tool, ToolOutputImage, ToolOutputText
from agents._public_agent import get_public_agent
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .._adapter import LANGUAGES_TEXT, code_mode_text
from .._framework_tools import faults_in
from .._generated import RunOptions
from ..errors import SandhostError
from ..rendering import Rendering
from . import tool_calls
from .tool_calls import OnApproval, ToolCalls
from .toolsets import CodeTool, CodeTools, ToolSource, for_prompt

# This runs code with some options, and returns what the model is to see.
Execute = Callable[[RunContextWrapper[Any], str, RunOptions], Awaitable[Rendering]]
Output = str | list[ToolOutputText | ToolOutputImage]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", title="run_code")

    code: str
    language: str | None = Field(default=None, description=LANGUAGES_TEXT)
    timeout: float | None = Field(default=None, description="In seconds")


@dataclass(frozen=True)
class CodeMode:
    """The tools that code may call, and the rules for its calls."""

    tools: CodeTools
    limits: Mapping[str, float | str] | None
    on_approval: OnApproval | None

    @classmethod
    def of(
        cls,
        sources: Iterable[ToolSource],
        limits: Mapping[str, float | str] | None,
        on_approval: OnApproval | None,
    ) -> CodeMode:
        if tools := CodeTools(sources):
            tool_calls.install()
            _install()
        return cls(tools, limits, on_approval)


class RunCodeTool(FunctionTool):
    """Checks the model's arguments, runs its code by `execute`, and serves the code's calls."""

    def __init__(self, description: str, execute: Execute, mode: CodeMode, **fields: Any) -> None:
        """`fields` are those of a FunctionTool."""
        super().__init__(
            **{"name": "run_code", **fields},
            description=description,
            params_json_schema=_Arguments.model_json_schema(),
            on_invoke_tool=self._invoke,
            strict_json_schema=False,
        )
        self._execute, self._mode = execute, mode
        self._listed: Sequence[CodeTool] = ()

    async def _for_turn(self, context: RunContextWrapper[Any], agent: AgentBase) -> RunCodeTool:
        """Returns a copy that has, and describes, the tools that are enabled for this turn."""
        if not self._mode.tools:
            return self
        tool = copy.copy(self)
        tool._listed = await self._mode.tools.enabled(context, agent)
        tool.description = (
            f"{self.description}\n\n{code_mode_text(for_prompt(tool._listed))}".strip()
        )
        return tool

    async def _invoke(self, context: Any, arguments: str) -> Output:
        try:
            given = _Arguments.model_validate_json(arguments)
        except ValidationError as error:
            return f"The code was not run, because the arguments are wrong: {faults_in(error)}"
        options: RunOptions = {"language": given.language or "", "timeout": given.timeout}
        if not self._listed:
            return await self._run(context, given.code, options)
        calls = ToolCalls(self._mode.on_approval)
        options["tools"] = [each.for_code(calls.call) for each in self._listed]
        options["tool_limits"] = self._mode.limits
        return await calls.serve(self._run(context, given.code, options))

    async def _run(self, context: Any, code: str, options: RunOptions) -> Output:
        try:
            shown = await self._execute(context, code, options)
        except SandhostError as error:
            return f"The code was not run: {error}"
        if not shown.images:
            return shown.text or "(no output)"
        return [
            *([ToolOutputText(text=shown.text)] if shown.text else []),
            *(ToolOutputImage(image_url=image.data_url) for image in shown.images),
        ]


@functools.cache
def _install() -> None:
    """Makes agents list a copy of `run_code` for each turn.

    The SDK's descriptions are fixed, but this one depends on the run's context, and runs may share
    an agent. Every other tool is left alone.
    """
    original = AgentBase.get_all_tools

    @functools.wraps(original)
    async def get_all_tools(agent: AgentBase, run_context: RunContextWrapper[Any]) -> list[Tool]:
        return [
            await tool._for_turn(run_context, get_public_agent(agent))
            if isinstance(tool, RunCodeTool)
            else tool
            for tool in await original(agent, run_context)
        ]

    AgentBase.get_all_tools = get_all_tools  # type: ignore[assignment,method-assign]

"""Lists the tools that an executor's code may call, and tells the model of them."""

from __future__ import annotations

import functools
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from google.adk.agents.llm_agent import _convert_tool_union_to_tools
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.flows.llm_flows.tools._toolset_auth import resolve_toolset_auth
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from .._actions import bad_request
from .._framework_tools import make_tool, mcp_result_schema, never_called
from ..tools import Tool, describe_tools

if TYPE_CHECKING:
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.events import Event

_log = logging.getLogger("sandhost")


def _as_json_schema(schema: types.Schema | None) -> dict[str, Any] | None:
    return schema.model_dump(mode="json", by_alias=True, exclude_none=True) if schema else None


@dataclass(frozen=True)
class ListedTool:
    """One of ADK's tools, with the declaration that ADK would have given the model."""

    tool: BaseTool
    declaration: types.FunctionDeclaration

    @property
    def mcp_tool(self) -> Any:
        """The server's definition of an MCP tool, or None. Its class needs another package."""
        return getattr(self.tool, "raw_mcp_tool", None)

    @property
    def output_schema(self) -> dict[str, Any] | None:
        if self.mcp_tool:
            return cast("dict[str, Any]", self.mcp_tool.model_dump(by_alias=True)["outputSchema"])
        return self.declaration.response_json_schema or _as_json_schema(self.declaration.response)

    def for_code(self, call: Callable[[ListedTool, dict[str, Any]], Awaitable[Any]]) -> Tool:
        declared = self.declaration
        function = self.tool.func if isinstance(self.tool, FunctionTool) else None
        result_schema = None if function else self.output_schema
        return make_tool(
            functools.partial(call, self),
            name=self.tool.name,
            description=declared.description or "",
            schema=declared.parameters_json_schema or _as_json_schema(declared.parameters) or {},
            result_schema=mcp_result_schema(result_schema) if self.mcp_tool else result_schema,
            function=function,
        )


def for_prompt(listed: Sequence[ListedTool]) -> list[Tool]:
    """Returns tools that can be described, but not called."""
    return [each.for_code(never_called) for each in listed]


def _why_unfit(tool: BaseTool, declaration: types.FunctionDeclaration | None) -> str:
    if tool.is_long_running or tool._defers_response:
        return f"code cannot call {tool.name!r}, because its answer comes in a later turn"
    if declaration is None:
        return f"code cannot call {tool.name!r}, because it is not a function that ADK runs"
    return ""


def check_tools(given: Sequence[Any]) -> None:
    """Raises RequestError for a tool that code could never call. A toolset is not listed yet."""
    listed = []
    for each in given:
        if isinstance(each, BaseToolset):
            continue
        if not isinstance(each, BaseTool) and not callable(each):
            raise bad_request(
                "each of `tools` must be a function, or one of ADK's tools or toolsets, and not a "
                f"{type(each).__name__}"
            )
        tool = each if isinstance(each, BaseTool) else FunctionTool(each)
        if tool.name == "<lambda>":
            raise bad_request("a lambda has no name, so define the tool with `def`")
        declaration = tool._get_declaration()
        if reason := _why_unfit(tool, declaration):
            raise bad_request(f"{reason}; put it in the agent's own `tools`")
        listed.append(ListedTool(tool, cast(types.FunctionDeclaration, declaration)))
    describe_tools(for_prompt(listed))


def authenticate(context: InvocationContext, given: Sequence[Any]) -> AsyncGenerator[Event, None]:
    """Finds the toolsets' credentials, or else asks the user for them and ends the invocation."""
    owner = SimpleNamespace(name=getattr(context.agent, "name", None), tools=given)
    return resolve_toolset_auth(context, cast(Any, owner))


async def list_tools(
    context: InvocationContext, given: Sequence[Any], request: LlmRequest
) -> list[ListedTool]:
    """Returns the tools for this step, and adds to `request` any instructions that they have."""
    model = cast(Any, context.agent).canonical_model
    listed = []
    # A tool declares itself by editing a request, which is also where ADK marks an MCP server's
    # descriptions as untrusted. This request is a spare, so the model is offered no direct calls.
    spare = LlmRequest(model=request.model)
    for each in given:
        tools = await _convert_tool_union_to_tools(each, ReadonlyContext(context), model)
        if isinstance(each, BaseToolset):
            await each.process_llm_request(tool_context=ToolContext(context), llm_request=spare)
        for tool in tools:
            spare.config.tools, spare.tools_dict = [], {}
            await tool.process_llm_request(tool_context=ToolContext(context), llm_request=spare)
            declarations = (
                declaration
                for group in spare.config.tools
                for declaration in getattr(group, "function_declarations", None) or ()
            )
            declaration = next((found for found in declarations if found.name == tool.name), None)
            if reason := _why_unfit(tool, declaration):
                _log.warning("%s; leave it out with the toolset's `tool_filter`", reason)
            else:
                listed.append(ListedTool(tool, cast(types.FunctionDeclaration, declaration)))
    if isinstance(spare.config.system_instruction, str):
        request.append_instructions([spare.config.system_instruction])
    return listed

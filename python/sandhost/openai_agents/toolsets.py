"""Lists the tools that code may call, with their signatures and the values that they give it."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from agents import Agent, AgentBase, FunctionTool, RunContextWrapper, function_tool
from agents._public_agent import set_public_agent
from agents.mcp import MCPServer, MCPToolCustomDataContext
from pydantic.fields import FieldInfo

from .._actions import bad_request
from .._framework_tools import (
    make_tool,
    mcp_content_value,
    mcp_result_schema,
    mcp_structured_value,
    never_called,
)
from ..tools import Tool, describe_tools
from .mcp_results import record_results_of

ToolSource = Callable[..., Any] | FunctionTool | MCPServer


def keep_errors(context: RunContextWrapper[Any], error: Exception) -> str:
    """Words a plain function's failure for the hooks. The code gets the error itself."""
    return str(error) or type(error).__name__


def _schema_of(tool: FunctionTool, function: Callable[..., Any] | None) -> dict[str, Any]:
    """Returns the schema of the parameters. A strict one requires even those with a default."""
    schema = tool.params_json_schema
    if function is None:
        return schema
    optional = {
        name
        for name, each in inspect.signature(function).parameters.items()
        if each.default is not each.empty
        if not (isinstance(each.default, FieldInfo) and each.default.is_required())
    }
    return {**schema, "required": [k for k in schema.get("required", ()) if k not in optional]}


def _as_mcp_block(item: Mapping[str, Any]) -> Mapping[str, Any]:
    if item["type"] != "image":
        return item
    head, _, data = item["image_url"].partition(";base64,")
    return {"type": "image", "mimeType": head.removeprefix("data:"), "data": data}


class CodeTool:
    """One of the SDK's function tools, as code sees it."""

    def __init__(self, tool: FunctionTool) -> None:
        self.tool = tool
        self._output_schema: Mapping[str, Any] | None = tool.output_json_schema
        self._is_mcp = self._is_structured = False
        if tool._mcp_server_ref:
            server, definition = cast(Any, tool._mcp_server_ref).resolve()
            record_results_of(server)
            self._is_mcp = True
            # Code must not get content that the server's output guardrails have not seen.
            self._is_structured = server.use_structured_content or not tool.tool_output_guardrails
            if self._is_structured:
                self._output_schema = definition.model_dump(by_alias=True)["outputSchema"]

    def for_code(self, call: Callable[[CodeTool, dict[str, Any]], Awaitable[Any]]) -> Tool:
        function, schema = getattr(self.tool, "__wrapped__", None), self._output_schema
        return make_tool(
            functools.partial(call, self),
            name=self.tool.qualified_name,
            description=self.tool.description,
            schema=_schema_of(self.tool, function),
            result_schema=mcp_result_schema(schema) if self._is_mcp else schema,
            function=function,
        )

    def value_of(self, output: Any, mcp_results: Sequence[MCPToolCustomDataContext]) -> Any:
        """Returns what the code gets for the SDK's output. Raises if an MCP tool has failed."""
        if not self._is_mcp:
            is_json = self._output_schema is not None and isinstance(output, str)
            return json.loads(output) if is_json else output
        if isinstance(output, str):
            return mcp_structured_value(json.loads(output), self._output_schema)
        result = mcp_results[-1]
        if self._is_structured and result.structured_content is not None and not result.is_error:
            return mcp_structured_value(result.structured_content, self._output_schema)
        items = output if isinstance(output, list) else [output]
        content = mcp_content_value([_as_mcp_block(item) for item in items])
        if result.is_error:
            raise RuntimeError(content or "the tool failed")
        return content


def for_prompt(listed: Iterable[CodeTool]) -> list[Tool]:
    """Returns tools that can be described, but not called."""
    return [each.for_code(never_called) for each in listed]


def _as_function_tool(source: object) -> FunctionTool:
    if isinstance(source, FunctionTool):
        if source.allowed_callers is not None and "programmatic" not in source.allowed_callers:
            raise bad_request(
                f'code may not call {source.name!r}, since its `allowed_callers` lack "programmatic"'
            )
        return source
    if not callable(source):
        raise bad_request(
            "each of `tools` must be a function, a FunctionTool or an MCPServer, and not a "
            f"{type(source).__name__}"
        )
    if getattr(source, "__name__", "") == "<lambda>":
        raise bad_request("a lambda has no name, so define the tool with `def`")
    return function_tool(source, strict_mode=False, failure_error_function=keep_errors)


class CodeTools:
    """The functions and the MCP servers that one `run_code` was given."""

    def __init__(self, sources: Iterable[ToolSource]) -> None:
        """Raises RequestError for a tool that code could never call."""
        if isinstance(sources, (str, Mapping)) or not isinstance(sources, Iterable):
            raise bad_request("`tools` must be a list of functions, FunctionTools and MCPServers")
        given = list(sources)
        self._servers = [each for each in given if isinstance(each, MCPServer)]
        self._functions = [_as_function_tool(e) for e in given if not isinstance(e, MCPServer)]
        describe_tools(for_prompt(map(CodeTool, self._functions)))

    def __bool__(self) -> bool:
        return bool(self._servers or self._functions)

    async def enabled(self, context: RunContextWrapper[Any], agent: AgentBase) -> list[CodeTool]:
        """Lists the tools as the SDK would if they were the agent's own, under its `mcp_config`."""
        owner: Agent[Any] = Agent(
            name=agent.name,
            tools=[*self._functions],
            mcp_servers=self._servers,
            mcp_config=agent.mcp_config,
        )
        set_public_agent(owner, cast("Agent[Any]", agent))
        return [CodeTool(cast(FunctionTool, tool)) for tool in await owner.get_all_tools(context)]

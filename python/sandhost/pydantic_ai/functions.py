"""Decides which of an agent's tools code may call, and gives them their form in the sandbox."""

import builtins
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.toolsets import ToolsetTool

from .._framework_tools import without_secrets
from ..tools import Tool

_KINDS_FOR_THE_MODEL = ("tool-search", "capability-load")


def suits_code(definition: ToolDefinition, ctx: RunContext[Any]) -> bool:
    """Returns False for a tool that works, or is safe, only when the model calls it directly."""
    schema = definition.parameters_json_schema
    is_for_model = definition.annotations and definition.annotations.model_facing
    return ctx.is_tool_available(definition) and not (
        is_for_model
        or definition.tool_kind in _KINDS_FOR_THE_MODEL
        # A provider may replace this tool with its own.
        or definition.unless_native
        # The description of `run_code` would pass this tool's text off as the application's.
        or definition.description_authority != "operator"
        # This tool runs code itself.
        or "code_arg_name" in (definition.metadata or {})
        # A function's parameters are the properties of one object.
        or ("properties" not in schema and schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"})
    )


def _function_behind(tool: object) -> object:
    """Returns the user's own function, or None for a tool that has none, such as an MCP server's."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def as_functions(
    tools: Sequence[ToolsetTool[Any]], call: Callable[..., Awaitable[Any]]
) -> dict[str, Tool]:
    """Returns a function for each tool, which awaits `call(name, **arguments)`."""
    names = {tool.tool_def.name for tool in tools}
    functions = {}
    for tool in tools:
        definition = tool.tool_def
        name = definition.name
        # A tool that is named `open` or `list` must not hide Python's own.
        if hasattr(builtins, name):
            while name in names:
                name += "_"
        schema = definition.parameters_json_schema
        if "properties" not in schema:
            schema = {"additionalProperties": True, **schema}
        function = _function_behind(tool)
        functions[name] = Tool(
            functools.partial(call, definition.name),
            name=name,
            description=definition.description or "",
            schema=without_secrets(schema, function) if function else schema,
            result_schema=definition.return_schema,
        )
    return functions

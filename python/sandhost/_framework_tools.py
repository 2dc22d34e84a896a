"""Offers a framework's tool to code: its signature, and an MCP server's result as a plain value."""

from __future__ import annotations

import base64
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .tools import Tool
from .tools.annotations import resolve
from .tools.parameters import is_async, unwrap_partial

if TYPE_CHECKING:
    from pydantic import ValidationError


def _result_type(function: Callable[..., Any]) -> Any:
    try:
        annotation = inspect.signature(function).return_annotation
        if annotation is inspect.Signature.empty:
            return annotation
        return resolve(unwrap_partial(function)[0], annotation)
    except (NameError, AttributeError, TypeError, ValueError):
        # The type is only for the prompt, so one that cannot be evaluated is left out.
        return inspect.Signature.empty


def without_secrets(schema: Mapping[str, Any], function: object = None) -> Mapping[str, Any]:
    """Leaves out what sandhost hides of a plain function, and a framework's schema may show.

    That is any keyword that `partial` binds, any private parameter, and any default of free text.
    """
    bound, required = unwrap_partial(function)[1], schema.get("required") or ()
    properties = {}
    for key, details in (schema.get("properties") or {}).items():
        if key in bound or (key.startswith("_") and key not in required):
            # Otherwise the code could still give it, as an extra keyword.
            schema = {**schema, "additionalProperties": False}
            continue
        default = details.get("default")
        is_choice = not details.keys().isdisjoint(("enum", "const")) or (
            "$ref" in details and isinstance(default, str)
        )
        is_shown = is_choice or not default or isinstance(default, (int, float))
        properties[key] = details if is_shown else {**details, "default": ...}
    return {**schema, "properties": properties}


def faults_in(error: ValidationError) -> str:
    """Returns the first of pydantic's complaints on one line, without the values that they quote."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])


async def never_called(*_: object) -> None:
    """Stands for the call of a tool that is made only to be described."""
    raise NotImplementedError


def make_tool(
    call: Callable[[dict[str, Any]], Awaitable[Any]],
    *,
    name: str,
    description: str,
    schema: Mapping[str, Any],
    result_schema: Mapping[str, Any] | None,
    function: Callable[..., Any] | None,
) -> Tool:
    """Returns a tool that passes its arguments to `call`, which takes them through the framework.

    `function` is the user's own, if the framework's tool wraps one. It gives the result's type, and
    decides whether the code sees the tool as async.
    """

    def plain(**arguments: Any) -> Awaitable[Any]:
        return call(arguments)

    async def awaited(**arguments: Any) -> Any:
        return await call(arguments)

    return Tool(
        awaited if not function or is_async(function) else plain,
        name=name,
        description=description,
        schema=without_secrets(schema, function) if function else schema,
        result_schema=result_schema,
        returns=_result_type(function) if function else inspect.Signature.empty,
    )


def _is_boxed(output_schema: Mapping[str, Any] | None) -> bool:
    """Returns whether the server has put its result in an object, only because MCP needs one."""
    return list((output_schema or {}).get("properties") or ()) == ["result"]


def mcp_result_schema(output_schema: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Returns the schema of what `mcp_structured_value` gives for a tool."""
    if output_schema and _is_boxed(output_schema):
        return {**output_schema, "$ref": "#/properties/result"}
    return output_schema


def mcp_structured_value(content: Any, output_schema: Mapping[str, Any] | None) -> Any:
    """Returns the value in a result's structured content."""
    is_boxed = _is_boxed(output_schema) and isinstance(content, Mapping)
    return content.get("result") if is_boxed else content


def mcp_content_value(blocks: Sequence[Mapping[str, Any]]) -> Any:
    """Returns a text block as its text, and several blocks as a list. Any `data` becomes bytes."""

    def value_of(block: Mapping[str, Any]) -> Any:
        if block.get("type") == "text":
            return block["text"]
        return {**block, "data": base64.b64decode(block["data"])} if "data" in block else block

    values = [value_of(block) for block in blocks]
    return values[0] if len(values) == 1 else values or None

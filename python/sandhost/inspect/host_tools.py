"""Lets code in a sandbox call Inspect's tools, in the way that the model's own calls are made."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import anyio
from inspect_ai._util.exception import TerminateSampleError
from inspect_ai._util.registry import is_registry_object
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ContentText, execute_tools
from inspect_ai.tool import ToolCall, ToolDef, ToolError, ToolSource
from inspect_ai.util import LimitExceededError

from .._actions import bad_request
from .._framework_tools import make_tool
from ..tools import Tool
from ..tools.encoding import encode_result
from ..tools.parameters import is_async
from ..tools.values import from_json_object

InspectTool = ToolDef | Callable[..., Any]
InspectTools = Mapping[str, InspectTool] | Iterable[InspectTool]

# Inspect fails the whole sample if a call's arguments are too deep for its log.
_MAX_DEPTH = 64


def _definition(given: InspectTool, name: str | None = None) -> ToolDef:
    if isinstance(given, ToolSource):
        raise bad_request("the code's tools must be known in advance; give `await source.tools()`")
    # Inspect would offer a partial's bound keywords to the code, and they are often secrets.
    if isinstance(given, functools.partial) or not (isinstance(given, ToolDef) or callable(given)):
        raise bad_request(
            f"a tool must be an Inspect tool or a plain function, not a {type(given).__name__}"
        )
    if isinstance(given, ToolDef):
        return given
    return ToolDef(given, name=None if is_registry_object(given) else name)


def named_tools(tools: InspectTools) -> list[tuple[str, ToolDef]]:
    """Returns each tool with the code's name for it. It keeps its own, which approvers know."""
    if isinstance(tools, Mapping):
        return [(name, _definition(tool, name)) for name, tool in tools.items()]
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise bad_request("`tools` must be a list of tools, or map each name to a tool")
    return [(each.name, each) for each in map(_definition, tools)]


def offer(
    name: str, definition: ToolDef, call: Callable[[ToolDef, dict[str, Any]], Awaitable[Any]]
) -> Tool:
    """Returns the sandbox's tool for one of Inspect's. `call` gets that, and the arguments."""
    return make_tool(
        functools.partial(call, definition),
        name=name,
        description=definition.description,
        schema=definition.parameters.model_dump(exclude_none=True),
        result_schema=None,
        function=definition.tool,
    )


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, (dict, list)):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(each, depth - 1) for each in items)


def _with_bytes(value: Any) -> Any:
    """Returns arguments in which each object that stands for bytes is those bytes again."""
    if type(value) is list:
        return [_with_bytes(each) for each in value]
    if type(value) is not dict:
        return value
    return from_json_object({key: _with_bytes(each) for key, each in value.items()})


def _without_content(value: Any) -> Any:
    """Returns a result that is only text, as an MCP tool's usually is, as a string."""
    parts = value if isinstance(value, list) else [value]
    if parts and all(isinstance(part, ContentText) for part in parts):
        return "\n".join(part.text for part in parts)
    return value


class Cell:
    """Makes the calls of one cell, which is to run within `scope`."""

    def __init__(self, code: str) -> None:
        self._code = code
        self.scope = anyio.CancelScope()
        # The code must not be able to catch what ends its sample, such as an approver's verdict.
        self.fatal_error: Exception | None = None

    async def call(self, definition: ToolDef, arguments: dict[str, Any]) -> Any:
        """Returns what the code gets for a call, or raises its failure."""
        if self.fatal_error:
            raise ToolError("the sample is ending")
        if _is_deeper(arguments, _MAX_DEPTH):
            raise ToolError(f"the arguments are nested more than {_MAX_DEPTH} deep")
        function = definition.tool
        # Inspect turns a result into text for a model, and cuts it. The code wants the value.
        values: list[Any] = []

        @functools.wraps(function)
        async def record(**checked: Any) -> Any:
            checked = _with_bytes(checked)
            try:
                if is_async(function):
                    values.append(await function(**checked))
                else:
                    values.append(await asyncio.to_thread(function, **checked))
            except (ToolError, LimitExceededError, TerminateSampleError):
                raise
            except Exception as error:
                raise ToolError(str(error) or type(error).__name__) from error
            return values[-1]

        # Inspect fails the whole sample at a parameter that has no annotation.
        named = (
            p
            for p in inspect.signature(function).parameters.values()
            if p.kind is not p.VAR_KEYWORD
        )
        record.__annotations__ = {each.name: Any for each in named} | record.__annotations__
        recording = copy.copy(definition)
        recording.tool = record
        # Inspect logs the arguments as JSON, so bytes go through it in the form that they came in.
        as_json = json.loads(encode_result(arguments))
        call = ToolCall(f"code_{uuid.uuid4().hex}", definition.name, as_json)
        # An approver is shown the program as the message that made the call.
        message = ChatMessageAssistant(content=self._code, tool_calls=[call])
        try:
            answer = (await execute_tools([message], [recording])).messages[0]
        except Exception as error:
            self.fatal_error = self.fatal_error or error
            self.scope.cancel()
            raise ToolError("the sample is ending") from None
        if isinstance(answer, ChatMessageTool) and answer.error:
            raise ToolError(answer.error.message)
        return _without_content(values[-1])

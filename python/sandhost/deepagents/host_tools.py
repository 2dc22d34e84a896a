"""Lets code in a sandbox call LangChain's tools, through the agent's own handler of tool calls."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
import inspect
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Executor, Future
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as TextTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command

from .._actions import bad_request
from .._framework_tools import make_tool, without_secrets
from ..tools import Tool
from .approval import needs_approval

LangChainTool = BaseTool | Callable[..., Any]
LangChainTools = Mapping[str, LangChainTool] | Iterable[LangChainTool]

# LangChain's older kind of tool takes one text, and its own schema describes something else.
_TEXT_SCHEMA = {"properties": {"tool_input": {"type": "string"}}, "required": ["tool_input"]}


def _as_base_tool(given: LangChainTool, name: str | None = None) -> BaseTool:
    if isinstance(given, BaseTool):
        return given
    if not inspect.isroutine(given):
        kind = type(given).__name__
        raise bad_request(f"a tool must be a LangChain tool or a plain function, not a {kind}")
    is_async = inspect.iscoroutinefunction(given)
    return StructuredTool.from_function(
        func=None if is_async else given,
        coroutine=given if is_async else None,
        name=name,
        description=inspect.getdoc(given) or "",
    )


def named_tools(tools: LangChainTools) -> list[tuple[str, BaseTool]]:
    """Returns each tool with the code's name for it. It keeps its own, which `interrupt_on` knows."""
    if isinstance(tools, Mapping):
        return [(name, _as_base_tool(tool, name)) for name, tool in tools.items()]
    if isinstance(tools, (str, BaseTool)) or not isinstance(tools, Iterable):
        raise bad_request("`tools` must be a list of tools, or map each name to a tool")
    return [(tool.name, tool) for tool in map(_as_base_tool, tools)]


def offer(
    name: str, tool: BaseTool, call: Callable[[BaseTool, dict[str, Any]], Awaitable[Any]]
) -> Tool:
    """Returns the sandbox's tool for one of LangChain's. `call` gets that, and the arguments."""
    is_text = isinstance(tool, TextTool) and not tool.args_schema
    schema: Any = _TEXT_SCHEMA if is_text else tool.tool_call_schema
    if not isinstance(schema, dict):
        # A class holds the user's own defaults, even where the tool has no function.
        schema = without_secrets(schema.model_json_schema())
    function = None
    # With an artifact, the function's annotation is not the type of what the code gets.
    if isinstance(tool, StructuredTool) and tool.response_format == "content":
        function = tool.coroutine or tool.func
    return make_tool(
        functools.partial(call, tool),
        name=name,
        description=tool.description,
        schema=schema,
        result_schema=None,
        function=function,
    )


class _Recorder:
    """Notes what a tool's function returns, and gives the handler the text for a message."""

    def __init__(self, tool: BaseTool) -> None:
        self._value: Any = None
        self._content: object = None
        self._loop = asyncio.get_running_loop()
        self._running: Future[Any] | None = None
        self.tool = self._recording(tool) if isinstance(tool, StructuredTool) else tool

    def _recording(self, tool: StructuredTool) -> BaseTool:
        def note(returned: Any) -> Any:
            has_artifact = tool.response_format != "content"
            value = returned[0] if has_artifact else returned
            if isinstance(value, (ToolMessage, Command)):
                return returned
            self._value, self._content = value, msg_content_output(value)
            return (self._content, *returned[1:]) if has_artifact else self._content

        async def run_async(*positional: Any, **named: Any) -> Any:
            assert tool.coroutine
            return note(await tool.coroutine(*positional, **named))

        def run(*positional: Any, **named: Any) -> Any:
            if tool.func:
                return note(tool.func(*positional, **named))
            # Under `invoke`, LangChain would refuse a tool that is only async.
            running = run_async(*positional, **named)
            self._running = asyncio.run_coroutine_threadsafe(running, self._loop)
            return self._running.result()

        # LangChain reads from a function's signature which arguments to inject.
        wrap = functools.wraps(tool.func or tool.coroutine or run)
        changes = {"func": wrap(run), "coroutine": tool.coroutine and wrap(run_async)}
        return tool.model_copy(update=changes)

    def cancel(self) -> None:
        """Cancels the async tool for which a blocking handler is waiting, if there is one."""
        if self._running:
            self._running.cancel()

    def value_behind(self, answer: ToolMessage) -> Any:
        """Returns the function's own result, unless middleware has changed it, as to redact it."""
        return self._value if answer.content == self._content else answer.content


@dataclasses.dataclass
class Cell:
    """Makes the calls of one cell. A `handler` that blocks is called on `threads`."""

    request: ToolCallRequest
    handler: Callable[[ToolCallRequest], Any]
    threads: Executor | None = None

    async def call(self, tool: BaseTool, arguments: dict[str, Any]) -> Any:
        """Returns what the code gets for a call, or raises its failure."""
        recorder = _Recorder(tool)
        call_id = f"code_{uuid.uuid4().hex}"
        request = ToolCallRequest(
            tool_call={"type": "tool_call", "id": call_id, "name": tool.name, "args": arguments},
            tool=recorder.tool,
            state=self.request.state,
            runtime=dataclasses.replace(self.request.runtime, tool_call_id=call_id),
        )
        # After an interrupt, LangGraph runs the whole cell again, which could then make another
        # call than the one that was approved.
        refusal = PermissionError(f"{tool.name} needs a person's approval, so code cannot call it")
        if needs_approval(request):
            raise refusal
        try:
            answer = await self._handle(request)
        except GraphInterrupt:
            raise refusal from None
        finally:
            recorder.cancel()
        if not isinstance(answer, ToolMessage):
            raise ToolException(f"{tool.name} ran, but its Command cannot be applied from code")
        if answer.status == "error":
            raise ToolException(answer.text)
        return recorder.value_behind(answer)

    async def _handle(self, request: ToolCallRequest) -> object:
        if not self.threads:
            return await self.handler(request)
        handle = functools.partial(contextvars.copy_context().run, self.handler, request)
        return await asyncio.wrap_future(self.threads.submit(handle))

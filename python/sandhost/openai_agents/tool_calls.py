"""Takes the calls that code makes through the SDK's approvals, guardrails, hooks and traces."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from agents import Agent, FunctionTool, ToolApprovalItem
from agents.run_internal.agent_bindings import bind_execution_agent
from agents.run_internal.run_steps import ToolRunFunction
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor as Batch
from agents.tool import FunctionToolResult, ShellOnApprovalFunction
from openai.types.responses import ResponseFunctionToolCall

from .mcp_results import collect_mcp_results
from .toolsets import CodeTool, keep_errors

T = TypeVar("T")
OnApproval = ShellOnApprovalFunction

_current_batch: ContextVar[Batch] = ContextVar("sandhost_batch")


@functools.cache
def install() -> None:
    """Lets a tool find the batch of calls that it is in, since only that has the run's hooks."""
    original = Batch.execute

    @functools.wraps(original)
    async def execute(batch: Batch) -> Any:
        token = _current_batch.set(batch)
        try:
            return await original(batch)
        finally:
            _current_batch.reset(token)

    Batch.execute = execute  # type: ignore[assignment,method-assign]


async def _settled(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


def _as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise TypeError("this tool's arguments are JSON, so any bytes must be UTF-8") from None


def _marking_failures(tool: FunctionTool, marks: list[object]) -> FunctionTool:
    """Returns a copy of a tool that adds to `marks` when its own handler words a failure."""

    def marking(handler: Callable[..., Any] | None) -> Callable[..., Any] | None:
        if handler is None:
            return None

        def mark(context: Any, error: Exception) -> Any:
            marks.append(error if handler is keep_errors else None)
            return handler(context, error)

        return mark

    if not (tool._failure_error_function or tool.timeout_error_function):
        return tool
    marked = copy.copy(tool)
    marked._failure_error_function = marking(tool._failure_error_function)
    marked.timeout_error_function = marking(tool.timeout_error_function)
    return marked


class ToolCalls:
    """The calls of one piece of code. Make it inside the SDK's call of `run_code`."""

    def __init__(self, on_approval: OnApproval | None) -> None:
        self._outer = _current_batch.get()
        self._on_approval = on_approval
        self._context, self._agent = self._outer.context_wrapper, self._outer.public_agent
        # The SDK would otherwise ask every one of the agent's tools, at each call, if it is enabled.
        self._bindings = bind_execution_agent(
            public_agent=self._agent, execution_agent=Agent(name=self._agent.name)
        )
        limit = self._outer.max_function_tool_concurrency
        self._slots = asyncio.Semaphore(limit) if limit else contextlib.nullcontext()
        # This ends the run, as it would in a direct call. A guardrail's tripwire is one such error.
        self._failure: Exception | None = None
        self._code: asyncio.Future[Any] | None = None

    async def serve(self, code: Awaitable[T]) -> T:
        """Waits for the code. If a call ends the run, this stops the code and raises the cause."""
        running: asyncio.Future[T] = asyncio.ensure_future(code)
        self._code = running
        try:
            result = await running
        except asyncio.CancelledError:
            if self._failure is None:
                raise
        if self._failure:
            raise self._failure
        return result

    async def call(self, listed: CodeTool, arguments: dict[str, Any]) -> Any:
        """Returns what the code gets for one call, or raises the error that it gets."""
        marks: list[object] = []
        tool = _marking_failures(listed.tool, marks)
        call = ResponseFunctionToolCall(
            type="function_call",
            call_id=f"call_{uuid.uuid4().hex}",
            name=tool.name,
            namespace=tool._tool_namespace,
            arguments=json.dumps(arguments, default=_as_text, ensure_ascii=False),
        )
        async with self._slots:
            if self._failure or (self._code and self._code.done()):
                raise RuntimeError("the agent's run has ended")
            try:
                with collect_mcp_results() as mcp_results:
                    outcome = await self._run_if_enabled(tool, call)
            except Exception as error:
                self._failure = self._failure or error
                if self._code:
                    self._code.cancel()
                raise RuntimeError("the agent's run has ended") from None
            finally:
                # A saved run lists the calls that it may resume, and this is not one of them.
                self._context._tool_invocations.pop(call.call_id, None)
        if outcome is None:
            raise PermissionError(f"{tool.qualified_name}() is no longer enabled")
        result, has_failed = outcome
        if isinstance(result.run_item, ToolApprovalItem) or result.interruptions:
            direct = [each.name for each in self._outer.available_function_tools]
            advice = ". Call it directly, outside code" if tool.name in direct else ""
            raise PermissionError(
                f"{tool.qualified_name}() needs approval, which code cannot wait for{advice}"
            )
        if has_failed or marks:
            is_own = marks and not has_failed and isinstance(marks[0], Exception)
            raise marks[0] if is_own else RuntimeError(result.output)  # type: ignore[misc]
        return listed.value_of(result.output, mcp_results)

    async def _run_if_enabled(
        self, tool: FunctionTool, call: ResponseFunctionToolCall
    ) -> tuple[FunctionToolResult, bool] | None:
        enabled = tool.is_enabled
        if not (
            await _settled(enabled(self._context, self._agent)) if callable(enabled) else enabled
        ):
            return None
        result, has_failed = await self._run(tool, call)
        if isinstance(result.run_item, ToolApprovalItem) and self._on_approval:
            decision = await _settled(self._on_approval(self._context, result.run_item))
            if not isinstance(decision, Mapping):
                raise TypeError('`on_approval` must return a dict, such as {"approve": True}')
            if decision.get("approve") is True:
                self._context.approve_tool(result.run_item)
            else:
                reason = decision.get("reason") or None
                self._context.reject_tool(result.run_item, rejection_message=reason)
            return await self._run(tool, call)
        return result, has_failed

    async def _run(
        self, tool: FunctionTool, call: ResponseFunctionToolCall
    ) -> tuple[FunctionToolResult, bool]:
        """Returns the SDK's result, and whether its output is the SDK's word of a failure."""
        outer, run = self._outer, ToolRunFunction(tool_call=call, function_tool=tool)
        batch = Batch(
            bindings=self._bindings,
            tool_runs=[run],
            hooks=outer.hooks,
            context_wrapper=self._context,
            config=outer.config,
            isolate_parallel_failures=None,
            sibling_category_failure=None,
            on_tool_error_selected=None,
            tool_output_committer=None,
            tool_input_guardrail_results=outer.tool_input_guardrail_results,
            tool_output_guardrail_results=outer.tool_output_guardrail_results,
        )
        [result], _, _ = await batch.execute()
        was_refused = isinstance(batch.results_by_tool_run[id(run)], FunctionToolResult)
        return result, was_refused or id(run) in batch.schema_bypassed_tool_runs

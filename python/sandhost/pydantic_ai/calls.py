"""Passes the calls that one cell makes through Pydantic AI's validation, hooks and approval."""

import asyncio
import contextlib
import contextvars
import dataclasses
import datetime
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_ai import RunContext
from pydantic_ai._tool_execution import NestedCallContent, NestedCallSegment
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    RunCancelled,
    UsageLimitExceeded,
    UserError,
)
from pydantic_ai.messages import BinaryContent, ToolCallPart, ToolReturn
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_ai.workspaces import WorkspaceRef, WorkspaceUnavailableError
from pydantic_core import to_jsonable_python

from .._framework_tools import faults_in

T = TypeVar("T")

# Code could do nothing useful by catching these, so they end the run, as they do outside it.
_ENDS_THE_RUN = (RunCancelled, UsageLimitExceeded, UserError, WorkspaceUnavailableError)
# The workspaces of the runs whose code is waiting for the present task.
waiting_workspaces: contextvars.ContextVar[tuple[WorkspaceRef | None, ...]] = (
    contextvars.ContextVar("waiting_workspaces", default=())
)


def _for_code(value: Any) -> Any:
    """Converts the parts of a result that have a form of Pydantic's. sandhost converts the rest."""
    if isinstance(value, BinaryContent):
        return {"data": value.data, "media_type": value.media_type}
    if isinstance(value, (list, tuple)):
        return [_for_code(item) for item in value]
    if isinstance(value, dict):
        return {_for_code(key): _for_code(item) for key, item in value.items()}
    if isinstance(value, (BaseModel, datetime.timedelta)):
        return to_jsonable_python(value, by_alias=True, bytes_mode="base64")
    return value


class CellCalls:
    """The calls of one cell. `ctx` is that of the model's call to `run_code`."""

    def __init__(
        self,
        ctx: RunContext[Any],
        toolset: AbstractToolset[Any],
        tools: dict[str, ToolsetTool[Any]],
    ) -> None:
        outer = ctx.tool_manager
        assert outer
        self._ctx = ctx
        self._manager = ToolManager(toolset, outer.root_capability, ctx, tools)
        # `run_code` holds one of the agent's slots, so waiting for another could last for ever.
        self._is_serial = (
            outer.get_parallel_execution_mode() == "sequential"
            or outer._tool_concurrency_limiter is not None
        )
        self._count = 0
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._running: set[asyncio.Task[Any]] = set()
        self._ending: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._segments: list[NestedCallSegment] = []
        # The tools that were deferred with no handler to decide, and those that results revealed.
        self.deferred: set[str] = set()
        self.revealed: list[str] = []

    @property
    def content(self) -> NestedCallContent | None:
        """What the tools sent to the model beside their results, each with its own authority."""
        return NestedCallContent(self._segments) if self._segments else None

    async def serve(self, cell: Coroutine[Any, Any, T]) -> T:
        """Awaits the cell, and stops it if a call ends the run. No call outlasts this."""
        running = asyncio.ensure_future(cell)
        either: list[asyncio.Future[Any]] = [running, self._ending]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._ending.done():
                raise self._ending.result()
            return running.result()
        finally:
            self._ending.cancel()
            tasks = [running, *self._tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def call(self, name: str, /, **arguments: Any) -> Any:
        """Carries out one call from the sandbox, in a task of its own."""
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        waiting_workspaces.set((*waiting_workspaces.get(), self._ctx.workspace.ref))
        self._count += 1
        part = ToolCallPart(name, arguments, f"{self._ctx.tool_call_id}__{self._count}")
        async with self._turn_of(task, part):
            if self._ending.done():
                raise RuntimeError("the code has been stopped")
            try:
                self._check_usage()
                return _for_code(await self._handle(part))
            except _ENDS_THE_RUN as error:
                if not self._ending.done():
                    self._ending.set_result(error)
                raise RuntimeError("the code has been stopped") from error

    @contextlib.asynccontextmanager
    async def _turn_of(self, task: asyncio.Task[Any], part: ToolCallPart) -> AsyncIterator[None]:
        """Lets calls overlap, except that a sequential one runs alone."""
        async with contextlib.AsyncExitStack() as turn:
            await turn.enter_async_context(self._turn)
            if not (self._is_serial or self._manager.is_sequential(part)):
                await turn.aclose()
            elif self._running:
                await asyncio.wait(self._running)
            self._running.add(task)
            try:
                yield
            finally:
                self._running.discard(task)

    def _check_usage(self) -> None:
        usage, limits = self._ctx.usage, self._ctx.usage_limits
        if limits and limits.tool_calls_limit is not None:
            # A call is counted only once it has ended, and `run_code` is a call too.
            calls = usage.tool_calls + len(self._running) + 1
            limits.check_before_tool_call(dataclasses.replace(usage, tool_calls=calls))

    async def _handle(self, part: ToolCallPart) -> Any:
        name = part.tool_name
        try:
            result = await self._manager.handle_call(part, wrap_validation_errors=False)
        except ValidationError as error:
            raise ValueError(f"{name}(): {faults_in(error)}") from error
        except (ApprovalRequired, CallDeferred) as error:
            self.deferred.add(name)
            raise PermissionError(
                f"{name} did not run, because it needs an approval or an answer from outside; "
                "call it directly as a tool, and not from code"
            ) from error
        if isinstance(result, ToolDenied):
            raise PermissionError(f"the call to {name} was denied: {result.message}")
        if not isinstance(result, ToolReturn):
            return result
        if result.content:
            definition = self._manager.get_tool_def(name)
            self._add_content(result.content, definition.capability_id if definition else None)
        self.revealed += result.tools or ()
        return result.return_value

    def _add_content(self, content: Any, owner: str | None) -> None:
        if not isinstance(content, NestedCallContent):
            self._segments.append(NestedCallSegment(capability_id=owner, content=content))
            return
        # Content from a tool that calls others keeps the authority of each of those.
        for inner_owners, part in content.owned_segments():
            owners = (*inner_owners, owner)
            self._segments.append(
                NestedCallSegment(
                    capability_id=owners[0], content=part, outer_capability_ids=owners[1:]
                )
            )

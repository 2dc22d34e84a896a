"""Takes the calls that one block of code makes through ADK's plugins, callbacks and checks."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import EventActions
from google.adk.flows.llm_flows import functions
from google.adk.flows.llm_flows.tools._caller import _execute_single_prepared_call, _prepare_single
from google.genai import types

from .._framework_tools import mcp_content_value, mcp_structured_value
from .toolsets import ListedTool

if TYPE_CHECKING:
    from google.adk.agents import LlmAgent
    from google.adk.agents.invocation_context import InvocationContext

_NOT_RUN = object()


def _media_value(part: types.FunctionResponsePart) -> dict[str, Any]:
    media = part.inline_data or part.file_data
    return media.model_dump(exclude_none=True) if media else {}


def _value_of(listed: ListedTool, answer: types.FunctionResponse, returned: object) -> Any:
    """Returns what the code gets for ADK's response. `returned` is the tool's own result."""
    response, schema = answer.response or {}, listed.output_schema
    if list(response) == ["error"] and response["error"]:
        raise RuntimeError(response["error"])
    if listed.mcp_tool and "content" in response:
        if response.get("isError"):
            raise RuntimeError(mcp_content_value(response["content"]) or "the tool failed")
        if response.get("structuredContent") is None:
            return mcp_content_value(response["content"])
        return mcp_structured_value(response["structuredContent"], schema)
    if answer.parts:
        return {**response, "media": [_media_value(part) for part in answer.parts]}
    # ADK puts any other result than a dict under "result", and a callback may do the same.
    if returned is _NOT_RUN:
        is_dict = not listed.mcp_tool and str((schema or {}).get("type")).lower() == "object"
    else:
        is_dict = not listed.mcp_tool and isinstance(returned, dict)
    return response["result"] if list(response) == ["result"] and not is_dict else response


class ToolCalls:
    """The tools of one block of code. They run on the event loop on which this is made."""

    def __init__(self, context: InvocationContext, listed: Sequence[ListedTool]) -> None:
        self.tools = [each.for_code(self._call_on_loop) for each in listed]
        # A callback or a plugin raised this. It ends the invocation, as it does in a direct call.
        self.failure: Exception | None = None
        self._context = context
        self._agent = cast("LlmAgent", context.agent)
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        self._running: set[asyncio.Task[Any]] = set()
        self._actions: list[EventActions] = []

    async def _call_on_loop(self, listed: ListedTool, arguments: dict[str, Any]) -> Any:
        call = asyncio.run_coroutine_threadsafe(self._call(listed, arguments), self._loop)
        return await asyncio.wrap_future(call)

    async def _call(self, listed: ListedTool, arguments: dict[str, Any]) -> Any:
        if self._is_closed or self.failure or self._context.is_aborted:
            raise RuntimeError("the agent's run has ended")
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._running.add(task)
        try:
            return await self._run(listed, arguments)
        finally:
            self._running.discard(task)

    async def _run(self, listed: ListedTool, arguments: dict[str, Any]) -> Any:
        tool, context = listed.tool, self._context
        call_id = functions.generate_client_function_call_id()
        call = types.FunctionCall(id=call_id, name=tool.name, args=arguments)
        prepared = await _prepare_single(context, call, {tool.name: tool}, self._agent)
        actions = prepared.tool_context.actions
        self._actions.append(actions)
        returned, raised = _NOT_RUN, None

        async def run_tool() -> object:
            nonlocal returned, raised
            try:
                returned = await tool.run_async(
                    args=prepared.function_args, tool_context=prepared.tool_context
                )
            except Exception as error:
                raised = error
                raise
            return returned

        try:
            event = await _execute_single_prepared_call(
                context, prepared, self._agent, tool_runner=run_tool
            )
        except Exception as error:
            if error is raised:
                raise
            self.failure = self.failure or error
            raise RuntimeError("the agent's run has ended") from None
        await self._refuse_what_code_cannot_finish(tool.name, actions)
        return _value_of(listed, event.get_function_responses()[0], returned) if event else None

    async def _refuse_what_code_cannot_finish(self, name: str, actions: EventActions) -> None:
        if actions.requested_auth_configs:
            raise PermissionError(
                f"{name}() needs the user to sign in, and they will be asked to. Then call it again"
            )
        if actions.requested_tool_confirmations:
            problem = f"{name}() needs the user's confirmation, which code cannot wait for"
        elif actions.transfer_to_agent:
            problem = f"{name}() asked for a transfer to another agent, which code cannot make"
        else:
            return
        direct = await self._agent.canonical_tools(ReadonlyContext(self._context))
        is_direct = any(each.name == name for each in direct)
        raise PermissionError(problem + (". Call it directly, outside code" if is_direct else ""))

    async def close(self) -> None:
        """Cancels the calls that are under way, and refuses any more."""
        self._is_closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def add_actions_to(self, merged: EventActions) -> None:
        """Adds what the calls have done to the actions of an event, from which ADK keeps it."""
        state = self._context.session.state
        for each in self._actions:
            # Calls may overlap, so only the session knows which write to a key came last.
            merged.state_delta |= {k: state.get(k, v) for k, v in each.state_delta.items()}
            for name, version in each.artifact_delta.items():
                merged.artifact_delta[name] = max(version, merged.artifact_delta.get(name, 0))
            merged.requested_auth_configs |= each.requested_auth_configs
            if each.render_ui_widgets:
                merged.render_ui_widgets = (merged.render_ui_widgets or []) + each.render_ui_widgets
            if each.escalate:
                merged.escalate, merged.skip_summarization = True, each.skip_summarization

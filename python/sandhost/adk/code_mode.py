"""The steps of ADK's flow for an executor that has tools: the prompt, and running a block."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult
from google.adk.code_executors.code_executor_context import CodeExecutorContext
from google.adk.flows.llm_flows.extensions import _code_execution
from google.adk.flows.llm_flows.functions import build_auth_request_event

from .._adapter import code_mode_text
from .tool_calls import ToolCalls
from .toolsets import authenticate, for_prompt, list_tools
from .turns import turn_of

if TYPE_CHECKING:
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.events import Event
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse

    from .executor import SandhostCodeExecutor

_HOW_TO_RUN = "To run code, end your message with one block like this:\n\n{}print(6 * 7){}\n\n"
_CELL = "Variables last from one block to the next."
_SCRIPT = "Each block is a new script, so no variables last."


async def offer_tools(
    context: InvocationContext, executor: SandhostCodeExecutor, request: LlmRequest
) -> AsyncGenerator[Event, None]:
    """Lists the tools for the model's next block, and adds their signatures to its request."""
    async for event in authenticate(context, executor.tools):
        yield event
    if context.end_invocation:
        return
    listed = turn_of(context).listed_tools = await list_tools(context, executor.tools, request)
    if listed and executor.code_block_delimiters:
        how = _HOW_TO_RUN.format(*executor.code_block_delimiters[0])
        how += _CELL if executor.stateful else _SCRIPT
        request.append_instructions([how, code_mode_text(for_prompt(listed))])


async def _execute(
    context: InvocationContext, executor: SandhostCodeExecutor, given: CodeExecutionInput
) -> CodeExecutionResult:
    """Runs a block on a thread of its own.

    ADK would use the loop's pool, which tools need too, if only to look up a host's name. Enough
    blocks at once would fill that pool, and then wait for their tools for ever.
    """
    thread = ThreadPoolExecutor(1, "sandhost-block")
    running = thread.submit(contextvars.copy_context().run, executor.execute_code, context, given)
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(running)


async def run_block(
    context: InvocationContext, executor: SandhostCodeExecutor, response: LlmResponse
) -> AsyncGenerator[Event, None]:
    """Runs a response's block with its tools, in place of ADK's own step, if it has a block."""
    # ADK's step gives an event that ends with the code, before it runs anything.
    steps = _code_execution.response_processor.run_async(context, response)
    async with contextlib.aclosing(steps):
        opening = await anext(steps, None)
    if not (opening and opening.content and opening.content.parts):
        return
    block = opening.content.parts[-1].executable_code
    code = (block and block.code) or ""
    yield opening

    turn, state = turn_of(context), CodeExecutorContext(context.session.state)
    execution_id = _code_execution._get_or_set_execution_id(context, state)
    given = CodeExecutionInput(code, state.get_input_files(), execution_id)
    calls = ToolCalls(context, turn.listed_tools)
    turn.block_tools = calls.tools
    try:
        result = await _execute(context, executor, given)
    finally:
        turn.block_tools = None
        await calls.close()
    state.update_code_execution_result(context.invocation_id, code, result.stdout, result.stderr)
    event = await _code_execution._post_process_code_execution_result(context, state, result)
    calls.add_actions_to(event.actions)
    # Without content, the flow goes back to the model.
    response.content = None
    yield event
    if calls.failure:
        raise calls.failure
    if wanted := event.actions.requested_auth_configs:
        yield build_auth_request_event(context, wanted, role="user")
        context.end_invocation = True

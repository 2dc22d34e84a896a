"""Edits what goes to and from the model of an agent that has a sandhost executor or environment.

ADK gives neither of those the model's request, so this module adds a processor to each of ADK's
flows. It leaves every other agent alone.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from google.adk.flows.llm_flows.extensions._code_execution import _resolve_code_executor
from google.adk.flows.llm_flows.single_flow import SingleFlow
from google.adk.runners import Runner
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.load_artifacts_tool import as_safe_part_for_llm
from google.adk.workflow._base_node import BaseNode, _walk_static_nodes
from google.genai import types

from ..rendering import render_text
from ..rendering.images import IMAGE_TYPES
from .attachments import Attachment
from .code_mode import offer_tools, run_block
from .environment import SandhostEnvironment
from .executor import SandhostCodeExecutor
from .fences import with_language_marked
from .names import adapters_of
from .turns import turn_of

if TYPE_CHECKING:
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.events import Event
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse

# The model gets only the ends of an attached text that is longer than this.
_MAX_ATTACHED_CHARS = 500_000
# ADK turns the last of these into text.
_READABLE_IMAGES = (*IMAGE_TYPES, "image/jpg", "image/heic", "image/heif", "image/svg")
# ADK adds a heading and a list of artifacts to each result, and this is the room for them.
_ROOM_FOR_ARTIFACTS = 2000


def _executor_of(context: InvocationContext) -> SandhostCodeExecutor | None:
    executor = getattr(context.agent, "code_executor", None)
    return executor if isinstance(executor, SandhostCodeExecutor) else None


def _is_same_part(sent: types.Part, original: types.Part | None) -> bool:
    """Returns whether `sent` is ADK's copy of `original`, with which it shares its data."""
    if original is None:
        return False
    if original.inline_data:
        return sent.inline_data is original.inline_data
    return (
        sent.file_data is original.file_data if original.file_data else sent.text is original.text
    )


def _is_a(model: object, class_name: str) -> bool:
    # Importing the class would need its provider's package.
    return any(kind.__name__ == class_name for kind in type(model).__mro__)


def _readable(part: types.Part, name: str, model: object) -> types.Part:
    """Replaces a file that would make a model's API fail the request."""
    mime_type = ((part.inline_data and part.inline_data.mime_type) or "").lower()
    is_refused = (
        (part.file_data and (part.file_data.file_uri or "").startswith("artifact://"))
        or (mime_type.startswith("image/") and not mime_type.startswith(_READABLE_IMAGES))
        or (mime_type.startswith(("audio/", "video/")) and _is_a(model, "AnthropicLlm"))
    )
    if is_refused:
        return types.Part(text=f"[Only code can read {name}.]")
    part = as_safe_part_for_llm(part, name)
    is_long = len(part.text or "") > _MAX_ATTACHED_CHARS
    return types.Part(text=render_text(part.text or "")) if is_long else part


def _name_attachments(
    request: LlmRequest, attachments: list[Attachment], keeps_csv: bool, model: object
) -> None:
    """Adds to each message the names of its files. Its parts keep their places, which ADK uses."""
    untold = list(attachments)
    messages = [
        content.parts
        for content in request.contents
        if content.role == "user" and content.parts
        if not any(part.function_response for part in content.parts)
    ]
    for parts in messages:
        names = []
        for at, part in enumerate(parts):
            if each := next((each for each in untold if _is_same_part(part, each.part)), None):
                untold = [other for other in untold if other is not each]
                names.append(each.name)
                if not (
                    keeps_csv and part.inline_data and part.inline_data.mime_type == "text/csv"
                ):
                    parts[at] = _readable(part, each.name, model)
            elif part.file_data and part.file_data.display_name not in names:
                parts.append(types.Part(text="[A linked file is not in the sandbox.]"))
        if names:
            parts.append(_note_on(names))
    # The request may lack a message, as it does once the history has been compacted.
    if untold and messages:
        messages[0].append(_note_on(list(dict.fromkeys(each.name for each in untold))))


def _note_on(names: list[str]) -> types.Part:
    listed = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
    return types.Part(text=f"[Attached, and in the sandbox's working folder: {listed}]")


def _takes_images(model: object) -> bool:
    """Returns False for a model that LiteLLM serves, unless LiteLLM knows that it has vision."""
    if not _is_a(model, "LiteLlm"):
        return True
    return bool(importlib.import_module("litellm").supports_vision(getattr(model, "model", "")))


def _cut_results(request: LlmRequest, limit: int) -> None:
    for content in request.contents:
        for part in content.parts or []:
            result = part.code_execution_result
            if result and result.output and len(result.output) > limit:
                output = render_text(result.output, limit)
                part.code_execution_result = result.model_copy(update={"output": output})


def _name_changes(request: LlmRequest, changes: list[str]) -> None:
    """Adds files to the latest tool's response, where ADK has a place only for the two streams."""
    for part in reversed(request.contents[-1].parts or [] if changes and request.contents else []):
        if answer := part.function_response:
            response = {**(answer.response or {}), "files": "\n".join(changes)}
            part.function_response = answer.model_copy(update={"response": response})
            return


class _RequestProcessor:
    name = "sandhost"

    async def run_async(
        self, context: InvocationContext, request: LlmRequest
    ) -> AsyncGenerator[Event, None]:
        executor = _executor_of(context)
        adapters = adapters_of(context.agent)
        environments = [each for each in adapters if isinstance(each, SandhostEnvironment)]
        if not executor and not environments:
            return
        turn = turn_of(context)
        turn.note_loop()
        if executor and executor.tools:
            async for event in offer_tools(context, executor, request):
                yield event
        model = getattr(context.agent, "canonical_model", None)
        keeps_csv = bool(executor and executor.optimize_data_file)
        if executor or any(each.takes_attachments for each in environments):
            _name_attachments(request, await turn.attachments(context), keeps_csv, model)
        if executor:
            _cut_results(request, executor.max_output_chars + _ROOM_FOR_ARTIFACTS)
        changes, turn.changes = turn.changes, []
        _name_changes(request, changes)
        images, turn.images = turn.images, []
        if images and _takes_images(model):
            parts = [types.Part.from_bytes(data=i.content, mime_type=i.mime_type) for i in images]
            caption = types.Part(text="[The code displayed these images.]")
            request.contents.append(types.Content(role="user", parts=[caption, *parts]))


class _ResponseProcessor:
    name = "sandhost"

    async def run_async(
        self, context: InvocationContext, response: LlmResponse
    ) -> AsyncGenerator[Event, None]:
        executor = _executor_of(context)
        if not executor or response.partial or not response.content:
            return
        for part in response.content.parts or []:
            if part.text and not (part.thought and part.thought_signature):
                part.text = with_language_marked(part.text, executor.code_block_delimiters)
        if executor.tools and _resolve_code_executor(context, context.agent) is executor:
            async with contextlib.aclosing(run_block(context, executor, response)) as events:
                async for event in events:
                    yield event


def install() -> None:
    """Adapts ADK's flows and its runner."""
    _add_processors()
    _close_toolsets_with_runner()


def _close_toolsets_with_runner() -> None:
    """Makes a runner close its executors' toolsets, as it does its agents' own."""
    original = Runner._collect_toolset

    @functools.wraps(original)
    def collect(runner: Runner, root: Any, *arguments: Any, **options: Any) -> set[BaseToolset]:
        found = original(runner, root, *arguments, **options)
        for node in _walk_static_nodes(root) if isinstance(root, BaseNode) else ():
            if isinstance(executor := getattr(node, "code_executor", None), SandhostCodeExecutor):
                found |= {each for each in executor.tools if isinstance(each, BaseToolset)}
        return found

    Runner._collect_toolset = collect  # type: ignore[assignment,method-assign]


def _add_processors() -> None:
    """Adds the processors to every flow that is made from now on, just before code execution."""
    original = SingleFlow.__init__

    @functools.wraps(original)
    def initialize(flow: Any, *arguments: Any, **options: Any) -> None:
        original(flow, *arguments, **options)
        for processors, ours in (
            (flow.request_processors, _RequestProcessor()),
            (flow.response_processors, _ResponseProcessor()),
        ):
            names = [each.name for each in processors]
            if "code_execution" in names and ours.name not in names:
                processors.insert(names.index("code_execution"), ours)

    SingleFlow.__init__ = initialize  # type: ignore[assignment,method-assign]

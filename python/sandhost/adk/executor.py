"""The ADK code executor, which runs a model's code blocks in a sandbox."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import (
    CodeExecutionInput,
    CodeExecutionResult,
    File,
)
from pydantic import ConfigDict, Field, InstanceOf, PrivateAttr

from ..aio import AsyncHost
from ..errors import CapacityError, RequestError, SessionError, StoreError
from ..host import Host
from ..remote import Server
from ..rendering import MAX_CHARS, MAX_IMAGES, MIN_CHARS, Image, render, render_text
from ..results import Result
from .attachments import latest
from .conversations import Cell, Conversations, Place
from .fences import split_language
from .names import owner_of, session_name, slot_of, tokens_in
from .skills import has_lost_a_skills_result, split_envelopes
from .toolsets import check_tools
from .turns import turn_of

if TYPE_CHECKING:
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.sessions import Session

# ADK saves this part of its session state after each block of code. The tokens go inside it.
_SAVED_STATE = "_code_execution_context"
_TOKENS = "sandhost_tokens"
_NOT_KEPT = "files and plots were not kept, because the runner has no artifact service"
_NO_TOOLS = "this code has no tools, which only a model's blocks get, under ADK's runner"


class SandhostCodeExecutor(BaseCodeExecutor):
    """Runs a model's code in a fresh sandbox or, if `stateful`, in one for each ADK session.

    Such a sandbox is a durable session, so it outlives this process.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`. `max_output_chars` and
    `max_images` limit what the model is shown of one block of code.

    The model's code can call `tools`, which are functions, and ADK's tools and toolsets.
    `tool_limits` is as for `sandhost.Host.run`.
    """

    model_config = ConfigDict(extra="forbid")

    config: (
        InstanceOf[Server]
        | InstanceOf[Host]
        | InstanceOf[AsyncHost]
        | str
        | Path
        | dict[str, Any]
        | None
    ) = None
    backend: str | None = None
    options: dict[str, Any] | None = None
    policy: str | Path | None = None
    max_output_chars: int = Field(default=MAX_CHARS, ge=MIN_CHARS)
    max_images: int = Field(default=MAX_IMAGES, ge=0)
    tools: list[Any] = Field(default_factory=list)
    tool_limits: dict[str, int | float | str] | None = None

    _conversations: Conversations = PrivateAttr()

    def __init__(self, **fields: Any) -> None:
        # The host is not opened in a pydantic hook, which would wrap a ConfigError in its own.
        super().__init__(**fields)
        check_tools(self.tools)
        names = ("config", "backend", "options", "policy")
        self._conversations = Conversations({name: getattr(self, name) for name in names})

    def execute_code(
        self, invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        given = code_execution_input
        files = {
            file.name: base64.b64decode(file.content)
            if isinstance(file.content, str)
            else file.content
            for file in given.input_files
        }
        turn = turn_of(invocation_context)
        tools, turn.block_tools = turn.block_tools, None
        language, code = split_language(given.code)
        cell = Cell(
            code,
            language,
            self.timeout_seconds,
            files,
            latest(turn.attachments_now(invocation_context)),
            lambda attachment: turn.wait_for(attachment.load(invocation_context)),
            tools or [],
            self.tool_limits,
        )
        try:
            if self.stateful:
                place = self._place(invocation_context, given.execution_id or "")
                result = self._conversations.run_cell(place, cell)
            else:
                result = self._conversations.run_fresh(cell)
        except (CapacityError, RequestError, SessionError, StoreError) as error:
            return CodeExecutionResult(stderr=f"The code was not run: {error}")
        if has_lost_a_skills_result(given.code, result):
            return CodeExecutionResult(
                stderr="The skill's script ran, but its result was lost: its output and files are "
                f"{result.stdout_dropped} bytes over the limit. Raise `limits.output` in "
                "sandhost's config",
                exit_code=1,
            )
        if self.tools and tools is None and result.error and result.error.name == "NameError":
            result.warnings = [*result.warnings, _NO_TOOLS]
        has_store = getattr(invocation_context, "artifact_service", True) is not None
        report, turn.images = self._report(code, result, has_store)
        return report

    def _report(
        self, code: str, result: Result, has_store: bool
    ) -> tuple[CodeExecutionResult, list[Image]]:
        """Converts a result for ADK, and returns the images that the model is to see too.

        ADK takes any stderr for a failure, and then shows the model nothing else. All of the text
        therefore goes in stdout after a success, and in stderr after a failure.
        """
        output, envelopes = split_envelopes(code, result.stdout_bytes, self.max_output_chars)
        is_unkept = not has_store and (result.files or result.images)
        shown = render(
            dataclasses.replace(result, stdout_bytes=output),
            notes=[_NOT_KEPT] if is_unkept else [],
            max_chars=self.max_output_chars,
            max_images=self.max_images,
            exit_line="The code exited with status {}.",
        )
        printed = render_text(output, self.max_output_chars)
        text = shown.text if shown.text == printed else _with_newline(shown.text)
        stdout = text if result.ok else printed
        report = CodeExecutionResult(
            stdout=_with_newline(stdout) + envelopes if envelopes else stdout,
            stderr="" if result.ok else text or f"The code failed with the status {result.status}.",
            output_files=_artifacts(result, shown.images) if has_store else [],
            # Without an exit code, a skill's script that printed and failed would be a warning.
            exit_code=result.exit_code if result.ok else result.exit_code or 1,
        )
        return report, shown.images

    def _place(self, context: InvocationContext, execution_id: str) -> Place:
        session = getattr(context, "session", None)
        owner = owner_of(session or context)
        saved = _saved_state(session)
        stored = tokens_in(saved.get(_TOKENS))
        slot = f"{slot_of(self, getattr(context, 'agent', None))} {execution_id}"
        # A skill's script has no id, and ADK saves no state for it. If the runner also loads only
        # the latest events, nothing but this process's memory identifies the conversation.
        loads_part = getattr(getattr(context, "run_config", None), "get_session_config", None)
        token = self._conversations.tokens.choose(
            (*owner, execution_id), slot, session, stored, bool(loads_part) and not execution_id
        )

        def note_used() -> None:
            saved[_TOKENS] = {**tokens_in(saved.get(_TOKENS)), slot: token}

        return Place(
            session_name(owner, token),
            # A call that names no conversation must not find the sandbox of another program's.
            durable=bool(owner[-1] or execution_id),
            was_used=token in stored.values(),
            note_used=note_used,
        )

    def delete(self, session: Session) -> None:
        """Removes an ADK session's sandboxes from the store. Its next code starts afresh."""
        owner = owner_of(session)
        stored = tokens_in(_saved_state(session).get(_TOKENS))
        for token in {*stored.values(), *self._conversations.tokens.last_used(owner)}:
            self._conversations.delete(session_name(owner, token))

    def close(self) -> None:
        """Saves every conversation, and frees its sandbox. The process's exit does that too."""
        self._conversations.host.close()


def _saved_state(session: Any) -> dict[str, Any]:
    saved = (getattr(session, "state", None) or {}).get(_SAVED_STATE)
    return saved if isinstance(saved, dict) else {}


def _artifact_name(path: str) -> str:
    """Puts "_" before a name that ADK's file store, which `adk web` uses, would fail the run for.

    A leading "user:" gets one too, since it would share the artifact among the user's sessions.
    """
    reserved = r"(^|/)(?=\s*(versions|metadata\.json|\.\.)[\s.]*(/|$))|^(?=user:|\s*([a-z]:|/))"
    return re.sub(reserved, r"\1_", path.replace("\\", "_"), flags=re.IGNORECASE)


def _artifacts(result: Result, shown: list[Image]) -> list[File]:
    artifacts = [
        File(_artifact_name(file.path), file.content, file.mime_type) for file in result.files
    ]
    plots = [Image(each.mime_type, each.content) for each in result.images]
    # The second list adds the images that a page of HTML embeds.
    for content, mime_type in {each.content: each.mime_type for each in plots + shown}.items():
        # A plot is named by its content, so that one turn's plot does not replace another's.
        extension = mime_type.removeprefix("image/").replace("jpeg", "jpg")
        name = f"plot-{hashlib.sha256(content).hexdigest()[:8]}.{extension}"
        artifacts.append(File(name, content, mime_type))
    return artifacts


def _with_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
